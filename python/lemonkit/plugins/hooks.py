"""Declares the hooks. Each only describes components, which are not imported until a recipe asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pluggy

PROJECT = "lemonkit"
hookspec = pluggy.HookspecMarker(PROJECT)
#: The decorator that marks a plugin's function as one of lemonkit's hooks.
hookimpl = pluggy.HookimplMarker(PROJECT)


@dataclass(frozen=True)
class Component:
    """Describes a class or a command that a plugin offers.

    `factory` is "module:Class". Stored results are redone when `version` changes; by default it is
    the version of the plugin's package.
    """

    name: str
    summary: str
    factory: str
    version: str | None = None


@hookspec
def lemonkit_readers() -> Sequence[Component]:
    """List subclasses of `Reader`, which open input files."""
    return ()


@hookspec
def lemonkit_filters() -> Sequence[Component]:
    """List subclasses of the kinds of `Filter`, which mask and reject frames."""
    return ()


@hookspec
def lemonkit_selections() -> Sequence[Component]:
    """List subclasses of `SelectionStrategy`, which choose the frames to train on."""
    return ()


@hookspec
def lemonkit_augmentations() -> Sequence[Component]:
    """List subclasses of `Augmentation`, which make the views of a frame."""
    return ()


@hookspec
def lemonkit_backbones() -> Sequence[Component]:
    """List subclasses of `Backbone`, which build the networks."""
    return ()


@hookspec
def lemonkit_objectives() -> Sequence[Component]:
    """List subclasses of `Objective`, which are the pretraining methods."""
    return ()


@hookspec
def lemonkit_heads() -> Sequence[Component]:
    """List subclasses of `Head`, which learn labels from features."""
    return ()


@hookspec
def lemonkit_benchmarks() -> Sequence[Component]:
    """List subclasses of `Benchmark`, which read labelled data."""
    return ()


@hookspec
def lemonkit_metrics() -> Sequence[Component]:
    """List subclasses of `Metric`, which score predictions."""
    return ()


@hookspec
def lemonkit_commands() -> Sequence[Component]:
    """List click commands, which become `lemon NAME`."""
    return ()
