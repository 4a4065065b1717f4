"""The built-in backbones: timm's models, checkpoint files, and the folders of transformers and of lemonkit's runs."""

from lemonkit.plugins import Component

_TIMM = f"{__name__}.from_timm"
_DINOV2 = f"{__name__}.dinov2"
_FILE = f"{__name__}.from_file"

COMPONENTS: list[Component] = [
    Component("dinov2-small", "DINOv2 ViT-S/14 with registers", f"{_DINOV2}:DinoV2Small", "1"),
    Component("dinov2-base", "DINOv2 ViT-B/14 with registers", f"{_DINOV2}:DinoV2Base", "1"),
    Component("dinov2-fast", "DINOv2 ViT-S/14 at 84 pixels, and a colour histogram", f"{_DINOV2}:DinoV2Fast", "1"),
    Component("timm", "timm:MODEL, with its weights; or a run's backbone folder", f"{_TIMM}:TimmBackbone", "1"),
    Component(
        "random", "random:MODEL, one of timm's architectures with random weights", f"{_TIMM}:RandomBackbone", "1"
    ),
    Component(
        "saved", "A run's backbone folder, where a plugin builds the network", f"{__name__}.saved:SavedBackbone", "1"
    ),
    Component(
        "transformers",
        "A folder that the transformers library saved",
        f"{__name__}.from_transformers:TransformersBackbone",
        "1",
    ),
    Component("file", "A checkpoint file, such as DINO's or DINOv2's", f"{_FILE}:FileBackbone", "1"),
    Component("lemonfm", "lemonfm:FILE, LemonFM's checkpoint", f"{_FILE}:LemonFM", "1"),
    Component("pl-stitch", "pl-stitch:FILE, PL-Stitch's checkpoint", f"{_FILE}:PLStitch", "1"),
    Component("surgenet", "surgenet:FILE, any of SurgeNet's checkpoints", f"{_FILE}:SurgeNet", "1"),
    Component("endovit", "endovit:FILE, EndoViT's checkpoint", f"{_FILE}:EndoViT", "1"),
    Component("gastronet", "gastronet:FILE, any of GastroNet's checkpoints", f"{_FILE}:GastroNet", "1"),
]
