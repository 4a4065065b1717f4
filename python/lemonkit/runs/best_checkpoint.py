"""The record of which checkpoint became the backbone, and why.

EndoDINO chooses its checkpoint by a downstream score, because the best one came long after the lowest loss. So the
loss has no say here. The starting weights are a candidate too.
"""

from pydantic import BaseModel


class Candidate(BaseModel):
    """A checkpoint that may become the backbone, with its features' effective rank and its validation score."""

    step: int
    effective_rank: float | None
    validation: float | None = None


class BestCheckpoint(BaseModel):
    """Picks the best of the candidates so far.

    Attributes:
        candidates: In order of step, from the starting weights on.
        validation: The name of the validation data, if there is any. The highest score then wins.
        least_rank: Without validation data, the latest candidate wins whose effective rank is at least this fraction
            of the starting weights'.
    """

    candidates: list[Candidate]
    validation: str | None
    least_rank: float

    @property
    def chosen(self) -> Candidate:
        """The best candidate. Of equal validation scores, the earliest wins."""
        if self.validation:
            return max(self.candidates, key=lambda candidate: candidate.validation or 0)
        min_rank = self.least_rank * (self.candidates[0].effective_rank or 0)
        eligible = [candidate for candidate in self.candidates if (candidate.effective_rank or 0) >= min_rank]
        return eligible[-1]

    @property
    def reason(self) -> str:
        """A sentence or two that tell the user which checkpoint was chosen, and why."""
        start = self.candidates[0]
        last = self.candidates[-1]
        chosen = self.chosen
        verdict = f"The backbone is step {chosen.step:,} of {last.step:,}"
        if chosen is start:
            verdict += ", the starting weights"
        if self.validation:
            scores = f"{chosen.validation:.3f}; start {start.validation:.3f}, last {last.validation:.3f}"
            return f"{verdict}: it scores best on the {self.validation} validation data ({scores})."
        ranks = f"the features' effective rank went from {start.effective_rank:.1f} to {last.effective_rank:.1f}"
        if chosen is last:
            return f"{verdict}. No validation data was given to choose another; {ranks}."
        remedy = "Lower pretrain.learning_rate, or give --validation."
        return f"{verdict}: the features narrowed after it ({ranks}). {remedy}"
