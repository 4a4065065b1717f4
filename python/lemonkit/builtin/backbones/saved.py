"""The folder that a run exports for a network which a plugin builds, and not timm."""

from pathlib import Path

from lemonkit.plugins import (
    WEIGHTS_FILE,
    Backbone,
    Encoder,
    LemonError,
    ModelPath,
    encoder_of,
    load_strictly,
    read_safetensors,
    stored_origin,
)


class SavedBackbone(Backbone):
    """Loads a run's backbone folder, if a plugin built its network. That plugin must still be installed.

    `model` is the folder.
    """

    model: ModelPath

    @property
    def is_random(self) -> bool:
        """False, since the folder's weights are loaded."""
        return False

    @property
    def folder(self) -> Path:
        """The run's backbone folder."""
        return self.model

    def load(self) -> Encoder:
        """Have the plugin build its network, and load the folder's weights into it."""
        encoder = encoder_of(self._original_backbone())
        load_strictly(encoder, read_safetensors(self.model / WEIGHTS_FILE), self.model)
        encoder.pretrained = True
        return encoder

    def outline(self) -> Encoder:
        """Return the plugin's outline, without reading the folder's weights."""
        encoder = self._original_backbone().outline()
        encoder.pretrained = True
        return encoder

    def _original_backbone(self) -> Backbone:
        """Create the backbone that the run began with, from the options and files that the folder holds."""
        origin = stored_origin(self.model)
        if origin is None or origin.plugin == self.name:
            raise LemonError(f"{self.model}: not the folder of a plugin's backbone")
        files = {name: self.model / str(origin.options.get(name)) for name in origin.files}
        try:
            backbone = Backbone.create(origin.plugin, origin.options | files)
        except LemonError as error:
            raise LemonError(f"{self.model}: needs the package {origin.package} {origin.version}: {error}") from None
        backbone.announce_version_change(origin.package, origin.version, self.model)
        return backbone
