"""The built-in objectives."""

from lemonkit.plugins import Component

COMPONENTS: list[Component] = [
    Component("dino", "Self-distillation from an EMA teacher", f"{__name__}.dino:Dino", "2"),
    Component("dinov2", "DINO with iBOT's masked patches and KoLeo, for ViTs", f"{__name__}.dinov2:DinoV2", "1"),
    Component(
        "distillation", "Learn a frozen teacher's patch tokens", f"{__name__}.distillation.objective:Distillation", "1"
    ),
]
