"""The hooks only name the parts. Import nothing heavy here, since every `lemon` command loads this file."""

from lemonkit.plugins import Component, hookimpl

LEMONKIT_API = 1


@hookimpl
def lemonkit_filters() -> list[Component]:
    return [Component("example-blur", "Rejects blurred frames", "lemonkit_example.filter:Blur")]


@hookimpl
def lemonkit_augmentations() -> list[Component]:
    return [Component("example-smoke", "Turned and smoky views", "lemonkit_example.augmentation:Smoke")]


@hookimpl
def lemonkit_backbones() -> list[Component]:
    return [Component("example-net", "A small ConvNet", "lemonkit_example.backbone:SmallNet")]


@hookimpl
def lemonkit_heads() -> list[Component]:
    return [Component("example-means", "The nearest class mean", "lemonkit_example.head:NearestMean")]
