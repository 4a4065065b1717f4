"""Works out which backbones have taught a student, since their licences may bind it too."""

from lemonkit._io.hashing import key_of
from lemonkit.plugins.backbones import Backbone
from lemonkit.runs import TeacherRecord, teachers_of
from lemonkit.training.config import Pretraining


def teachers_behind(pretraining: Pretraining) -> list[TeacherRecord]:
    """List a pretraining's teachers, and then those that had taught them."""
    teachers = list(pretraining.objective.backbone_options().values())
    records = [_describe(teacher) for teacher in teachers]
    for teacher in teachers:
        if teacher.folder is not None:
            records += teachers_of(teacher.folder)
    return records


def _describe(teacher: Backbone) -> TeacherRecord:
    """Describe a teacher without its path, which may name a person."""
    network = teacher.outline()
    return TeacherRecord(
        plugin=teacher.name,
        model=network.model_name or "unknown",
        licence=network.licence or "unknown",
        key=key_of(teacher.record()),
    )
