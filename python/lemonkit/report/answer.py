"""Puts a run's result into one sentence and one plot, with all that may make it misleading."""

from collections.abc import Sequence
from dataclasses import dataclass

from lemonkit._io.progress import format_count
from lemonkit.evaluation import STARTING, TRAINED, BenchmarkResult, Score
from lemonkit.evaluation.config import TaskSetup
from lemonkit.evaluation.results import MIN_GROUPS_FOR_RELIABLE_INTERVALS

SATURATED_SCORE = 0.95
UNSURE_OF_CASES = "on both sides"  # how a protocol says that a patient may have leaked across its split
MIN_REACH = 0.01
NO_BENCHMARK = "Nothing shows yet which backbone to use, because no labelled benchmark was given."


@dataclass(frozen=True)
class Answer:
    """Which backbone to use.

    Attributes:
        sentence: The answer, with its size and its certainty.
        warnings: The reasons to doubt it.
        scores: The primary metric of each task and head. The first is the one that the sentence gives.
    """

    sentence: str
    warnings: Sequence[str] = ()
    scores: Sequence[Score] = ()

    @property
    def reach(self) -> float:
        """The largest change, up or down, that the plot must show."""
        changes = [score.change for score in self.scores if score.change]
        ends = [end or 0 for change in changes for end in (change.low, change.value, change.high)]
        return max([MIN_REACH, *map(abs, ends)])


def headline_setup(setups: Sequence[TaskSetup]) -> TaskSetup:
    """Return the first task with the last of its heads. The best of many scores would flatter."""
    return [setup for setup in setups if setup.task is setups[0].task][-1]


def answer_of(result: BenchmarkResult, setups: Sequence[TaskSetup], is_starting_weights: bool) -> Answer:
    """Compare the starting and the trained backbone. `is_starting_weights` says that no later checkpoint was chosen."""
    score_by_name = {(score.task, score.head, score.metric): score for score in result.scores}
    first = headline_setup(setups)
    in_order = [first, *(setup for setup in setups if setup is not first)]
    scores = [score_by_name[setup.task.name, setup.head.name, setup.primary_metric.name] for setup in in_order]
    sentence = _sentence(result, scores[0])
    if is_starting_weights:
        sentence = "Keep the starting backbone: no checkpoint of the training was chosen over it."
    return Answer(sentence, _warnings(result, scores), scores)


def _sentence(result: BenchmarkResult, score: Score) -> str:
    change = score.change
    assert change is not None
    advice = {
        "better": "Use the trained backbone",
        "worse": "Keep the starting backbone",
        "no clear change": "Neither backbone is clearly better, so either will do",
        "not known": "The test cannot tell which backbone is better",
    }[change.verdict]
    values = f"from {score.backbones[STARTING].value:.3f} to {score.backbones[TRAINED].value:.3f}"
    groups = format_count(result.groups, f"test {result.group_noun}")
    certainty = f"on {groups}, which gives no interval"
    if change.low is not None:
        certainty = f"with a 95% interval of {change.low:+.3f} to {change.high:+.3f} over {groups}"
    measure = f"the {score.head} head's {score.metric}"
    return f"{advice}: training took {measure} {values}, a change of {change.value:+.3f} {certainty}."


def _warnings(result: BenchmarkResult, scores: Sequence[Score]) -> list[str]:
    headline, *others = scores
    warnings = []
    leaked = result.near_duplicates.get(TRAINED)
    if leaked:
        warnings.append(
            f"Test data may have leaked into pretraining, whose frames have near-duplicates of {leaked:,} of the "
            f"{result.tested:,} test images. That flatters the trained backbone, so test on other patients."
        )
    elif leaked is None:
        warnings.append("Whether test images are among the pretraining frames could not be checked.")
    if UNSURE_OF_CASES in result.protocol:
        warnings.append("Not every image's patient is known, so a head may have been tested on a patient it learnt.")

    starting = headline.backbones[STARTING]
    if starting.higher_is_better and SATURATED_SCORE <= starting.value <= 1:
        warnings.append(
            f"The benchmark is saturated: the starting backbone already scores {starting.value:.3f}, so no gain "
            "could show. Use a harder task, or fewer labels with --label-fraction."
        )
    if 1 < result.groups < MIN_GROUPS_FOR_RELIABLE_INTERVALS:
        groups = format_count(result.groups, f"test {result.group_noun}")
        warnings.append(f"With only {groups}, the interval tends to be too narrow.")
    opposed = [score for score in others if {score.verdict, headline.verdict} == {"better", "worse"}]
    if opposed:
        names = ", ".join(f"{score.task} with {score.head}" for score in opposed)
        warnings.append(f"The other scores disagree: the trained backbone is {opposed[0].verdict} on {names}.")
    return warnings
