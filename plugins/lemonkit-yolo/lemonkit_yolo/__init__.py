"""Masks non-surgical regions with YOLOv8 boxes, as LEMON does."""

from lemonkit.plugins import Component, hookimpl


@hookimpl
def lemonkit_filters() -> list[Component]:
    return [Component("yolo", "Blacks out the boxes that YOLOv8 models find", "lemonkit_yolo.filter:Yolo")]
