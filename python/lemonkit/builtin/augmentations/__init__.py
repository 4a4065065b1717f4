"""The built-in augmentations, which make the views that a backbone trains on."""

from lemonkit.plugins import Component

COMPONENTS: list[Component] = [
    Component("multicrop", "DINO's global and local crops", f"{__name__}.multicrop:MultiCrop", "2"),
    Component(
        "lemonfm", "Also crops of similar frames, from other cases", f"{__name__}.lemonfm:AugmentedDistillation", "1"
    ),
    Component("whole-frame", "The frame as it is, for distillation", f"{__name__}.whole_frame:WholeFrame", "1"),
]
