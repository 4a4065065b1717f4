"""DINO's loss: the cross-entropy between the teacher's and the student's outputs for different views.

Caron et al. 2021, "Emerging Properties in Self-Supervised Vision Transformers", section 3.1.
"""

from collections.abc import Iterator

from torch import Tensor, nn

from lemonkit.builtin.objectives.losses.cross_entropy import CrossEntropy


class DinoLoss(nn.Module):
    """The mean cross-entropy over all pairs of a teacher's view and a different view of the student's."""

    def __init__(self, student_temperature: float) -> None:
        super().__init__()
        self.cross_entropy = CrossEntropy(student_temperature)

    def forward(self, student_logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
        """Return the loss, and overwrite the logits.

        Both are views x batch x prototypes, and the teacher's views are the student's first.
        """
        targets = _targets(teacher_probabilities, len(student_logits))
        loss: Tensor = self.cross_entropy(student_logits.flatten(0, 1), targets)
        return loss


def _targets(teacher_probabilities: Tensor, student_views: int) -> Iterator[Tensor]:
    """Yield each student view's target. A cross-entropy is linear in that, so the other views' targets are added."""
    teacher_views, batch_size, _ = teacher_probabilities.shape
    pair_count = teacher_views * (student_views - 1)
    weighted = teacher_probabilities / (pair_count * batch_size)
    of_all_views = weighted.sum(0)
    for view in range(student_views):
        yield of_all_views - weighted[view] if view < teacher_views else of_all_views
