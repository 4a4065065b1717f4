"""The built-in filters. Those in `content` decide what is kept, and those in `deidentify` what is painted out."""

from lemonkit.plugins import Component

_CONTENT = f"{__name__}.content"
_DEIDENTIFY = f"{__name__}.deidentify"

# Stored results are keyed by a filter's version, so raise it whenever the filter's output changes.
COMPONENTS: list[Component] = [
    Component(
        "titles",
        "Infers procedure labels and the robotic flag from titles",
        f"{_CONTENT}.titles:Titles",
        "1",
    ),
    Component(
        "storyboard",
        "Rejects a video that never shows a body's inside",
        f"{_CONTENT}.storyboard:Storyboard",
        "3",
    ),
    Component(
        "resnet-storyboard",
        "LEMON's storyboard classifier",
        f"{_CONTENT}.resnet:ResNetStoryboard",
        "1",
    ),
    Component(
        "picture",
        "Crops to the scope's field of view, and blacks out the border",
        f"{_DEIDENTIFY}.field_of_view:FieldOfView",
        "2",
    ),
    Component(
        "panel",
        "Blacks out insets and status bars that stay in place",
        f"{_DEIDENTIFY}.inset:Panel",
        "1",
    ),
    Component(
        "overlay",
        "Blacks out text and logos that stay in place",
        f"{_DEIDENTIFY}.overlay:StaticOverlay",
        "4",
    ),
    Component(
        "inset",
        "Blacks out insets and pop-ups, frame by frame",
        f"{_DEIDENTIFY}.inset:Inset",
        "2",
    ),
    Component(
        "text",
        "Blacks out burned-in text, frame by frame",
        f"{_DEIDENTIFY}.text:Text",
        "4",
    ),
    Component(
        "blank",
        "Rejects black and featureless frames",
        f"{_CONTENT}.blank:Blank",
        "1",
    ),
    Component(
        "inside",
        "Rejects out-of-body frames, with a margin in time",
        f"{_CONTENT}.inside:Inside",
        "4",
    ),
    Component(
        "inside-fast",
        "Rejects out-of-body frames with a small network, as `lemon predict` does",
        f"{_CONTENT}.inside_fast:InsideFast",
        "1",
    ),
    Component(
        "resnet-frames",
        "LEMON's frame classifier",
        f"{_CONTENT}.resnet:ResNetFrames",
        "1",
    ),
    Component(
        "trim",
        "Keeps from the first to the last run of surgery",
        f"{_CONTENT}.timeline:Trim",
        "1",
    ),
    Component(
        "surgical-share",
        "Rejects a video with too many non-surgical frames",
        f"{_CONTENT}.timeline:SurgicalFraction",
        "1",
    ),
]
