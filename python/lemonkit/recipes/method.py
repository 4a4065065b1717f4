"""Chooses how to pretrain, where a recipe's objective is "auto", and says why."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lemonkit.plugins.backbones import Backbone
from lemonkit.runs import teachers_of

AUTO = "auto"
DINO = "dino"
DISTILLATION = "distillation"
WHOLE_FRAME = "whole-frame"
# With this much footage, and a GPU to get through it, a backbone may learn more than a general teacher knows.
MIN_FRAMES_FOR_DINO = 1_000_000
# A teacher with fewer than this many times the student's parameters has little to teach it.
MIN_TEACHER_RATIO = 2


class MethodChoice(NamedTuple):
    """An objective, and the reason for it as a clause.

    Attributes:
        depends_on_footage: Whether a data set of `MIN_FRAMES_FOR_DINO` frames would get DINO instead.
    """

    objective: str
    reason: str
    depends_on_footage: bool = False


def method_from_settings(settings: Mapping[str, Any]) -> MethodChoice | None:
    """Return the method that a user's settings are meant for, if they tell. Another method would ignore them."""
    for objective in DISTILLATION, DINO:
        if objective in _table(settings, "objective"):
            return MethodChoice(objective, "its options are set")
    augmentations = set(_table(settings, "augmentation"))
    if "augmentation" in _table(settings, "pretrain"):
        augmentations = {settings["pretrain"]["augmentation"]}
    if WHOLE_FRAME in augmentations:
        return MethodChoice(DISTILLATION, "the views are whole frames")
    if augmentations:
        return MethodChoice(DINO, "an augmentation is set")
    return None


def method_for(student: Backbone, teacher: Backbone, device: str) -> MethodChoice:
    """Return the method that suits a backbone and a device, given the teacher that distillation would have."""
    if student.starts_random:
        return MethodChoice(DINO, "the backbone starts from random weights")
    was_distilled = student.folder is not None and bool(teachers_of(student.folder))
    if student.has_custom_weights and not was_distilled:
        return MethodChoice(DINO, "a general teacher could make these weights forget what they know of endoscopy")
    if _parameter_count(teacher) < MIN_TEACHER_RATIO * _parameter_count(student):
        return MethodChoice(DINO, f"the backbone is too large to learn from {teacher.reference}")
    if device == "cpu":
        return MethodChoice(DISTILLATION, "a CPU is too slow for DINO to help, and for a larger teacher")
    reason = f"a GPU can run a large teacher, and DINO is chosen only from {MIN_FRAMES_FOR_DINO:,} frames"
    return MethodChoice(DISTILLATION, reason, depends_on_footage=True)


def method_for_large_archive() -> MethodChoice:
    """Return the method for `MIN_FRAMES_FOR_DINO` frames or more on a GPU."""
    return MethodChoice(DINO, f"a GPU and {MIN_FRAMES_FOR_DINO:,} frames or more are enough to learn with no teacher")


def _parameter_count(backbone: Backbone) -> int:
    return sum(parameter.numel() for parameter in backbone.outline().parameters())


def _table(settings: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    table = settings.get(name)
    return table if isinstance(table, dict) else {}
