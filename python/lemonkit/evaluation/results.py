"""The results of an evaluation, and how an output folder stores them.

Stored results have opaque ids in place of the names of cases and the paths of backbones. An id follows from order or
from content, and is no hash of a name, since a name can be guessed and tried. The named copy is in the private folder.

The usual places hold the latest command's results. What they held before moves to `earlier/N/`.
"""

import filecmp
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, Field

from lemonkit._io.files import copy_folder, write_json
from lemonkit._io.folders import make_private_folder, private_folder
from lemonkit._io.progress import format_count, notice
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Published
from lemonkit.plugins.metrics import FloatArray
from lemonkit.plugins.registry import registry
from lemonkit.runs import REPORT_FILE, remove_thumbnails

HEADS_FOLDER = "heads"
REFITTED_HEADS_FOLDER = "refitted-heads"
EARLIER_FOLDER = "earlier"
# What `lemon run` calls its two backbones.
STARTING = "starting"
TRAINED = "trained"
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".torch", ".tar")
MIN_GROUPS_FOR_RELIABLE_INTERVALS = 20


class Interval(BaseModel):
    """A value and its 95% bootstrap interval, over whole videos or cases.

    `low` and `high` are None where the test cases are too few to show any spread.
    """

    value: float
    low: float | None
    high: float | None
    higher_is_better: bool = Field(True, exclude=True, repr=False)

    @classmethod
    def from_resamples(cls, resampled: FloatArray, higher_is_better: bool = True, **details: Any) -> Self:
        """Make a percentile interval from an array of the value, followed by its value in each resample."""
        value = float(resampled[0])
        resamples = resampled[1:]
        defined = resamples[~np.isnan(resamples)]
        # If only one case has what a metric needs, a resample either repeats the value or lacks that case.
        rests_on_one_case = len(defined) < len(resamples) and np.allclose(defined, value)
        low = high = None
        if len(defined) and not rests_on_one_case:
            low, high = np.percentile(defined, [2.5, 97.5]).tolist()
        return cls(value=value, low=low, high=high, higher_is_better=higher_is_better, **details)

    @property
    def verdict(self) -> str:
        """What this interval says as a change of a score: better, worse, no clear change, or not known."""
        if self.low is None or self.high is None:
            return "not known"
        if self.low <= 0 <= self.high:
            return "no clear change"
        has_risen = self.low > 0
        return "better" if has_risen == self.higher_is_better else "worse"

    def text(self, sign: str = "") -> str:
        """Format the value and its interval. With the sign "+", positive numbers show it."""
        return f"{self.value:{sign}.3f} {self.interval(sign)}"

    def interval(self, sign: str = "") -> str:
        """Format the interval alone."""
        if self.low is None or self.high is None:
            return "(no interval)"
        return f"[{self.low:{sign}.3f}, {self.high:{sign}.3f}]"


class ScoreEstimate(Interval):
    """One backbone's score with its interval.

    Attributes:
        classes: The score of each class, for a metric that has one.
        groups: The score of each video or case alone.
        chosen: What validation data chose in each fold.
    """

    DETAILS: ClassVar[tuple[str, ...]] = ("classes", "groups", "chosen")

    classes: dict[str, float] = {}
    groups: dict[str, float] = {}
    chosen: list[dict[str, Any]] = []
    # None stands for NaN, so that equal results compare equal.
    bootstrap_values: list[float | None] = Field([], exclude=True, repr=False)

    @classmethod
    def from_resamples(cls, resampled: FloatArray, higher_is_better: bool = True, **details: Any) -> Self:
        """Make the interval, and keep the resampled values for pairing with another backbone's."""
        values = [None if math.isnan(value) else value for value in resampled.tolist()]
        return super().from_resamples(resampled, higher_is_better, bootstrap_values=values, **details)

    @property
    def resampled(self) -> FloatArray:
        """The value, followed by its value in each resample. Stored results do not hold these."""
        return np.array(self.bootstrap_values, np.float64)


class Score(BaseModel):
    """The scores of one task, head and metric.

    Attributes:
        baseline: The chance level, which is the score of predicting without the image.
        backbones: Each backbone's score.
        change: With two backbones, the second's score less the first's, on the same resamples.
        published: Published scores under the same protocol.
    """

    task: str
    head: str
    metric: str
    baseline: float
    backbones: dict[str, ScoreEstimate]
    change: Interval | None
    published: list[Published] = []

    @classmethod
    def side_by_side(cls, scores: Sequence[Self], published: Sequence[Published]) -> Self:
        """Join several backbones' scores of one task, head and metric. Two backbones also get their paired change."""
        first = scores[0]
        backbones: dict[str, ScoreEstimate] = {}
        for score in scores:
            backbones |= score.backbones
        change = None
        if len(backbones) == 2:
            before, after = backbones.values()
            change = Interval.from_resamples(after.resampled - before.resampled, before.higher_is_better)
        name = first.task, first.head, first.metric
        comparable = [figure for figure in published if (figure.task, figure.head, figure.metric) == name]
        return first.model_copy(update={"backbones": backbones, "change": change, "published": comparable})

    @property
    def verdict(self) -> str:
        """Whether the second backbone is better or worse than the first. It is empty unless there are two."""
        return self.change.verdict if self.change else ""

    def renamed(self, group_names: Mapping[str, str], backbone_names: Mapping[str, str]) -> Self:
        """Return a copy with new names for those groups and backbones that the two mappings list."""
        estimates = {}
        for label, estimate in self.backbones.items():
            estimates[label] = estimate.model_copy(update={"groups": _rename_keys(estimate.groups, group_names)})
        return self.model_copy(update={"backbones": _rename_keys(estimates, backbone_names)})


class BenchmarkResult(BaseModel):
    """The scores of one or more backbones on one benchmark.

    Attributes:
        benchmark: The benchmark's name.
        protocol: A description of how the backbone was used and how the data was split.
        groups: The number of test patients, videos or images that the bootstrap resamples.
        tested: The number of test images.
        near_duplicates: For each backbone, how many test images are near-duplicates of its pretraining frames, or None
            if that is not known.
        scores: The scores of every task, head and metric, with their 95% intervals.
        cases: The number of cases (patients) in all the labelled data, or None if the cases are not known.
        case_examples: The names of a few of those cases.
        case_ids: Maps each case name that may identify someone to the id that replaces it in stored results.
        backbone_ids: Maps each backbone that was given as a path to the id that replaces it in stored results.
        group_noun: What `groups` counts: "patient", "video" or "image". It is not stored.
    """

    benchmark: str
    protocol: str
    groups: int
    tested: int
    near_duplicates: dict[str, int | None]
    scores: list[Score]
    cases: int | None = None
    case_examples: list[str] = []
    case_ids: dict[str, str] = {}
    backbone_ids: dict[str, str] = {}
    group_noun: str = Field("patient", exclude=True, repr=False)

    def anonymous(self) -> Self:
        """Return a copy for storing, with ids in place of the cases' names and the backbones' paths."""
        changes = {
            "scores": [score.renamed(self.case_ids, self.backbone_ids) for score in self.scores],
            "near_duplicates": _rename_keys(self.near_duplicates, self.backbone_ids),
            "case_examples": [self.case_ids.get(name, name) for name in self.case_examples],
            "case_ids": {},
            "backbone_ids": {},
        }
        return self.model_copy(update=changes)

    @property
    def cases_found(self) -> str:
        """A sentence by which the user can check the cases. It is empty if none is known."""
        if not self.cases:
            return ""
        lead_in = ", such as" if self.cases > len(self.case_examples) else ":"
        return f"Found {format_count(self.cases, 'case')}{lead_in} {'; '.join(self.case_examples)}."

    @property
    def caveat(self) -> str:
        """A sentence on what the intervals mean, and how far they can be trusted."""
        if self.groups == 1:
            return f"One test {self.group_noun} gives no interval: it cannot show how scores vary between patients."
        caveat = f"Brackets are 95% intervals from resampling the {self.groups:,} test {self.group_noun}s."
        if self.groups < MIN_GROUPS_FOR_RELIABLE_INTERVALS:
            caveat += " With so few they tend to be too narrow: treat small changes as noise."
        return caveat

    @property
    def overlap(self) -> str:
        """A sentence on how many test images each backbone was pretrained on."""
        counts = []
        for label, count in self.near_duplicates.items():
            count_text = "not known" if count is None else f"{count:,}"
            counts.append(f"{count_text} for {label}")
        return f"Of the {self.tested:,} test images, near-duplicates of pretraining frames: {'; '.join(counts)}."


def _rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in values.items()}


def is_path(backbone_name: str) -> bool:
    """Return whether a backbone's name is, or holds, the path of a file or folder, which may have gone since."""
    if backbone_name in (STARTING, TRAINED):
        return False
    plugin, _, model = backbone_name.partition(":")
    if plugin not in registry().names(Backbone.kind):
        return True
    if model.startswith("hf-hub:"):
        return False
    has_separator = any(separator in model for separator in "/\\:")
    return has_separator or Path(model).suffix in CHECKPOINT_SUFFIXES or os.path.lexists(model)


def backbone_id(backbone_name: str, key: str) -> str:
    """Return what stored files call a backbone: its name, or for a path the start of its `backbone_key`."""
    return f"backbone-{key[:8]}" if is_path(backbone_name) else backbone_name


def numbered_ids(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """Give each different name an id by its order, such as case-001."""
    return {name: f"{prefix}-{number:03d}" for number, name in enumerate(dict.fromkeys(names), 1)}


def store_benchmark_result(folder: Path, result: BenchmarkResult, heads: Mapping[str, Path]) -> None:
    """Store the result of `lemon evaluate` as results-BENCHMARK.json, with its trained heads."""
    file_name = f"results-{result.benchmark}.json"
    store_results(folder, file_name, result.anonymous().model_dump(), result.model_dump(), heads)
    announce_heads(folder, heads)


def announce_heads(folder: Path, heads: Iterable[str]) -> None:
    """Say which of the heads that were stored at these relative paths are for prediction."""
    kinds = {Path(path).parts[0] for path in heads}
    scored = f"The heads that were scored are in {folder / HEADS_FOLDER}."
    if REFITTED_HEADS_FOLDER in kinds:
        notice(f"{scored} Predict with those in {folder / REFITTED_HEADS_FOLDER}, which have learnt all the labels.")
    elif kinds:
        notice(f"{scored} None is refitted with --finetune, --label-fraction or evaluate.refit=false.")


def store_results(
    folder: Path,
    file_name: str,
    anonymous: Any,
    named: Any,
    heads: Mapping[str, Path] | None = None,
    reports: Sequence[str] = (),
) -> None:
    """Write a JSON file of results and copy in trained heads, after moving aside any different ones that are there.

    Args:
        folder: The output folder.
        file_name: The name of the JSON file.
        anonymous: The results with opaque ids.
        named: The same results with names.
        heads: Maps a relative path in `folder` to the saved head that goes there.
        reports: The files that show these results, which the caller writes next. They move aside with the results.
    """
    heads = heads or {}
    existing_heads = [path for path in heads if (folder / path).exists()]
    private_copy = private_folder(folder) / file_name
    is_unchanged = (
        _holds_json(folder / file_name, anonymous)
        and (not private_copy.exists() or _holds_json(private_copy, named))
        and all(holds_same_files(folder / path, heads[path]) for path in existing_heads)
    )
    if not is_unchanged:
        _move_to_earlier(folder, [*existing_heads, *_outdated_refits(folder, heads), *reports, file_name])
    write_results(folder, file_name, anonymous, named)
    for path, saved_head in heads.items():
        if not (folder / path).exists():
            copy_folder(saved_head, folder / path)


def write_results(folder: Path, file_name: str, anonymous: Any, named: Any) -> None:
    """Write results with ids into a folder, and with names, if they have any, into its private folder."""
    if json.dumps(named) != json.dumps(anonymous):
        try:
            write_json(make_private_folder(folder) / file_name, named)
        except OSError as error:  # only the output folder itself need be writable
            notice(f"{private_folder(folder)}: {error.strerror}. To see which id is which name, use --json.")
    write_json(folder / file_name, anonymous)


def next_earlier(folder: Path) -> Path:
    """Return the first relative path `earlier/N` that neither a folder nor its private folder has."""
    number = 1
    while any((root / EARLIER_FOLDER / str(number)).exists() for root in (folder, private_folder(folder))):
        number += 1
    return Path(EARLIER_FOLDER, str(number))


def holds_same_files(folder: Path, other: Path) -> bool:
    """Return whether `folder` holds every file of `other`, at any depth, with the same bytes."""
    for file in filter(Path.is_file, other.rglob("*")):
        counterpart = folder / file.relative_to(other)
        if not (counterpart.is_file() and filecmp.cmp(file, counterpart, shallow=False)):
            return False
    return True


def _outdated_refits(folder: Path, heads: Mapping[str, Path]) -> list[str]:
    """Return the paths of the refitted heads whose scored heads are being replaced by different ones."""
    refits = []
    for path, saved_head in heads.items():
        kind, _, name = path.partition("/")
        if kind == HEADS_FOLDER and not holds_same_files(folder / path, saved_head):
            refits.append(f"{REFITTED_HEADS_FOLDER}/{name}")
    return refits


def _holds_json(path: Path, value: Any) -> bool:
    """Return whether `write_json` wrote this value there. Texts are compared, since NaN equals no number."""
    return path.is_file() and path.read_bytes().strip() == json.dumps(value, indent=2).encode()


def _move_to_earlier(folder: Path, relative_paths: Sequence[str]) -> None:
    """Move those of the paths that exist to a new `earlier/N`, in the folder and in its private folder."""
    earlier = next_earlier(folder)
    if REPORT_FILE in relative_paths and (folder / REPORT_FILE).is_file():
        remove_thumbnails(folder / REPORT_FILE)
    for root in private_folder(folder), folder:
        for path in relative_paths:
            if (root / path).exists():
                target = root / earlier / path
                target.parent.mkdir(parents=True, exist_ok=True)
                (root / path).rename(target)
    if (folder / earlier).exists():
        notice(f"The results that were in {folder} are kept in {folder / earlier}.")
