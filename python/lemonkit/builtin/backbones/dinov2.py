"""DINOv2's released ViTs. They import timm only to be loaded, so a curation with nothing to do starts quickly."""

from typing import TYPE_CHECKING, ClassVar

from lemonkit.plugins import Backbone

if TYPE_CHECKING:
    from lemonkit.plugins import Encoder


class _DinoV2(Backbone):
    """One of DINOv2's released ViTs with registers."""

    timm_name: ClassVar[str]
    size: ClassVar[int | None] = None

    @property
    def is_random(self) -> bool:
        """False, since the released weights are loaded."""
        return False

    def load(self) -> "Encoder":
        """Build timm's model."""
        return self._timm_backbone().load()

    def outline(self) -> "Encoder":
        """Build timm's model on the meta device."""
        return self._timm_backbone().outline()

    def _timm_backbone(self) -> Backbone:
        from lemonkit.builtin.backbones.from_timm import TimmBackbone

        return TimmBackbone(model=self.timm_name, size=self.size)


class DinoV2Small(_DinoV2):
    """Loads DINOv2's ViT-S/14 with registers (Oquab et al.; Darcet et al.), the default backbone.

    It has no options, because an out-of-body classifier is fitted to exactly these features.
    """

    timm_name = "vit_small_patch14_reg4_dinov2.lvd142m"


class DinoV2Base(_DinoV2):
    """Loads DINOv2's ViT-B/14 with registers (Oquab et al.; Darcet et al.), the default teacher on a CPU."""

    timm_name = "vit_base_patch14_reg4_dinov2.lvd142m"


class DinoV2Fast(DinoV2Small):
    """Runs DINOv2's ViT-S/14 on images of 84 pixels, and appends a colour histogram. It is curation's default embedder.

    The histogram is needed because DINOv2 learnt to ignore colour, and colour distinguishes a wet drape from tissue.
    """

    size = 84

    def load(self) -> "Encoder":
        """Build timm's model, with the histogram beside it."""
        return self._with_colours(super().load())

    def outline(self) -> "Encoder":
        """Build the same on the meta device."""
        return self._with_colours(super().outline())

    @staticmethod
    def _with_colours(encoder: "Encoder") -> "Encoder":
        from lemonkit.builtin.backbones.colours import WithColours

        return WithColours(encoder)
