"""The sentence that opens a run's report, and its warnings."""

from types import SimpleNamespace

import pytest

from lemonkit.evaluation import BenchmarkResult, Interval, Score, ScoreEstimate
from lemonkit.report.answer import answer_of

TASK = SimpleNamespace(name="tools")


def answer(linear=(0.05, 0.15), knn=(0.0, 0.1), start=0.5, is_starting_weights=False, **changes):
    """Return the answer for two heads, whose changes have these intervals."""
    scores = []
    setups = []
    for head, (low, high) in ("knn", knn), ("linear", linear):
        change = Interval(value=0.1 if low is None else (low + high) / 2, low=low, high=high)
        values = {"starting": start, "trained": start + change.value}
        backbones = {name: ScoreEstimate(value=value, low=0, high=1) for name, value in values.items()}
        scores.append(Score(task="tools", head=head, metric="mAP", baseline=0, backbones=backbones, change=change))
        setups.append(
            SimpleNamespace(task=TASK, head=SimpleNamespace(name=head), primary_metric=SimpleNamespace(name="mAP"))
        )
    fields = {"benchmark": "table", "protocol": "", "groups": 30, "tested": 90, "near_duplicates": {"trained": 0}}
    return answer_of(BenchmarkResult(**fields | changes, scores=scores), setups, is_starting_weights)


def test_a_clear_gain_is_one_sentence_with_its_size_and_certainty():
    clear = answer()
    assert clear.sentence == (
        "Use the trained backbone: training took the linear head's mAP from 0.500 to 0.600, "
        "a change of +0.100 with a 95% interval of +0.050 to +0.150 over 30 test patients."
    )
    assert not clear.warnings
    assert clear.reach == 0.15


@pytest.mark.parametrize(
    ("arguments", "opening"),
    [
        ({"linear": (-0.2, -0.1)}, "Keep the starting backbone: training took"),
        ({"linear": (-0.1, 0.3), "knn": (0.2, 0.3)}, "Neither backbone is clearly better"),
        ({"linear": (None, None), "groups": 1}, "The test cannot tell"),
        ({"is_starting_weights": True}, "Keep the starting backbone: no checkpoint"),
    ],
)
def test_other_results_do_not_advise_the_trained_backbone(arguments, opening):
    assert answer(**arguments).sentence.startswith(opening)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"near_duplicates": {"trained": 12}}, "12 of the 90 test images"),
        ({"near_duplicates": {"trained": None}}, "could not be checked"),
        ({"protocol": "no case is known, so a patient may be on both sides"}, "patient is known"),
        ({"start": 0.97}, "saturated"),
        ({"groups": 10, "group_noun": "video"}, "only 10 test videos"),
        ({"knn": (-0.2, -0.1)}, "worse on tools with knn"),
    ],
)
def test_what_may_mislead_stands_beside_the_answer(arguments, text):
    [warning] = answer(**arguments).warnings
    assert text in warning
