"""Each video's procedure labels: a reviewer's, else the user's, else what the label filters make of its title."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

from lemonkit.dataset import Source, Verdicts
from lemonkit.files import key_of
from lemonkit.plugins.filters import LabelFilter
from lemonkit.plugins.labels import Labels, Naming


def with_guess(source: Source, filters: Sequence[LabelFilter]) -> Source:
    """A filter may be slow or paid for, so it is asked once."""
    naming = Naming(source.title, source.path.stem)
    found = Labels(tuple(source.procedures or ()), source.robotic)
    key = key_of([part.record() for part in filters], asdict(naming), asdict(found))
    if source.guess and json.loads(source.guess)["key"] == key:
        return source
    for part in filters:
        found = part.label(naming, found)
    return replace(source, guess=json.dumps({"key": key, **asdict(found)}))


def labels_of(copies: Sequence[Source], verdicts: Verdicts) -> Labels:
    guesses = [json.loads(source.guess) for source in copies if source.guess]
    said = [(source.procedures, source.robotic) for source in copies]
    said += [(guess["procedures"], guess["robotic"]) for guess in guesses]
    procedures = next((names for names, _ in said if names), [])
    robotic = next((flag for _, flag in said if flag is not None), None)
    if verdict := verdicts.on_labels():
        procedures, robotic = verdict.procedures or [], verdict.robotic
    return Labels(tuple(procedures), robotic)
