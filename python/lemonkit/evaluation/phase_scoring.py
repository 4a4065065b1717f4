"""Scores surgical phase predictions that any model has written to files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from lemonkit._io.files import list_files
from lemonkit._io.phase_files import PHASE_NAMES, WHOLE_NUMBER, PhaseFile, read_phases
from lemonkit._io.tables import alphanumeric_key
from lemonkit.errors import LemonError
from lemonkit.evaluation.bootstrap import Bootstrap
from lemonkit.evaluation.results import ScoreEstimate
from lemonkit.plugins.evaluation import Rows
from lemonkit.plugins.metrics import ClassPredictions, Metric

STRICT_METRICS = ("video accuracy", "video precision", "video recall", "video Jaccard", "video F1")
RELAXED_METRICS = ("relaxed accuracy", "relaxed precision", "relaxed recall", "relaxed Jaccard")
ROLE_SUFFIX = re.compile(r"(phase|pred|predicted|prediction|truth)+$")  # what follows the video in a file's name
MAX_FRAMES_AT_1_FPS = 20_000  # five and a half hours
MAX_PHASES = 200
NUM_RESAMPLES = 1000


@dataclass(frozen=True)
class PhaseVocabulary:
    """A data set's phases in order, with the number by which files call the first."""

    title: str
    names: Sequence[str]
    first_number: int
    has_relaxed_protocol: bool = False


KNOWN_VOCABULARIES = (
    PhaseVocabulary("Cholec80", PHASE_NAMES["cholec80"], 0, has_relaxed_protocol=True),
    PhaseVocabulary("M2CAI16", PHASE_NAMES["m2cai16"], 0, has_relaxed_protocol=True),
    PhaseVocabulary("AutoLaparo", PHASE_NAMES["autolaparo"], 1),
)
UNNUMBERED = 10**13  # a first number that no file has, for phases that go by their names alone


class PhaseScores(BaseModel):
    """The result of `score_phases`.

    Attributes:
        protocol: A description of the scoring: strict or relaxed, the set of phases, and how scores are averaged.
        videos: The number of videos.
        scores: Each metric's score, as a fraction, with its 95% interval.
        spreads: Each metric's sample standard deviation, over videos for accuracy and over phases for the others. It is
            None if there is only one video or phase.
    """

    protocol: str
    videos: int
    scores: dict[str, ScoreEstimate]
    spreads: dict[str, float | None]


def score_phase_files(labels_folder: Path, predictions_folder: Path, relaxed: bool, fps: float | None) -> PhaseScores:
    """Score a folder of predicted phases against a folder of labels. `fps` is the rate at which frames are numbered."""
    label_files, prediction_files = _read_matching_files(labels_folder, predictions_folder)
    vocabulary = _find_vocabulary(label_files)
    if relaxed and not vocabulary.has_relaxed_protocol:
        raise LemonError(f"{labels_folder}: the relaxed protocol has rules only for the phases of Cholec80 and M2CAI16")
    predictions = _as_predictions(label_files, prediction_files, vocabulary, fps, relaxed)

    video_names = [file.path.stem for file in label_files]
    bootstrap = Bootstrap(len(video_names), len(video_names), NUM_RESAMPLES, video_names)
    scores = {}
    spreads = {}
    for metric_name in RELAXED_METRICS if relaxed else STRICT_METRICS:
        metric = Metric.create(metric_name)
        _, name = metric_name.split()
        scores[name] = bootstrap.estimate(metric, [predictions], vocabulary.names)
        if name == "accuracy":
            values = metric.scorer(predictions)(np.eye(len(video_names)))[:, 0].tolist()
        else:
            values = list(scores[name].classes.values())
        spreads[name] = float(np.std(values, ddof=1)) if len(values) > 1 else None

    boundaries = "Strict boundaries"
    if relaxed:
        boundaries = f"RELAXED 10 s boundaries at {predictions.fps:g} fps, as TMRNet's script has them"
    averaging = "means over videos and then phases, leaving out those that a video lacks"
    protocol = f"{boundaries}; {vocabulary.title} phases; {averaging}"
    return PhaseScores(protocol=protocol, videos=len(video_names), scores=scores, spreads=spreads)


def _read_matching_files(labels_folder: Path, predictions_folder: Path) -> tuple[list[PhaseFile], list[PhaseFile]]:
    """Read each video's labels and its predictions, in the same order. Refuse a file that has no counterpart."""
    label_paths = _files_by_video(labels_folder, ignored_suffixes=("timestamp", "pred"))
    prediction_paths = _files_by_video(predictions_folder, ignored_suffixes=("timestamp",))
    for video, path in label_paths.items():
        if video not in prediction_paths:
            raise LemonError(f"{path}: has no counterpart in {predictions_folder}")
    for video, path in prediction_paths.items():
        if video not in label_paths:
            raise LemonError(f"{path}: has no counterpart in {labels_folder}")
    label_files = [read_phases(label_paths[video]) for video in label_paths]
    prediction_files = [read_phases(prediction_paths[video]) for video in label_paths]
    return label_files, prediction_files


def _files_by_video(folder: Path, ignored_suffixes: tuple[str, ...]) -> dict[str, Path]:
    """List a folder's phase files, by the name of their video in a form that both folders have in common."""
    if not folder.exists():
        raise LemonError(f"{folder}: no such folder")
    files: dict[str, Path] = {}
    for file in list_files(folder):
        stem = alphanumeric_key(file.stem)
        if file.suffix.lower() not in (".txt", ".csv", ".tsv") or stem.endswith(ignored_suffixes):
            continue
        video = ROLE_SUFFIX.sub("", stem)
        if video in files:
            raise LemonError(f"{file}: is of the same video as {files[video].name}")
        files[video] = file
    if not files:
        raise LemonError(f"{folder}: holds no .txt or .csv files")
    return files


def _find_vocabulary(label_files: Sequence[PhaseFile]) -> PhaseVocabulary:
    """Return the phases of the known data set that the labels fit best, or else those that the labels have."""
    written_phases: set[str] = set()
    for file in label_files:
        written_phases.update(file.phases)
    phase_of_key = {_phase_key(phase): phase for phase in sorted(written_phases)}

    matches = []
    for vocabulary in KNOWN_VOCABULARIES:
        known_names = set(map(alphanumeric_key, vocabulary.names))
        known_numbers = {str(vocabulary.first_number + index) for index in range(len(vocabulary.names))}
        num_unknown = len(phase_of_key.keys() - known_names - known_numbers)
        # If most names fit, the others are taken as misspelt and are refused later, rather than as new phases.
        most_names_fit = len(phase_of_key.keys() & known_names) > len(phase_of_key) / 2
        if num_unknown == 0 or most_names_fit:
            matches.append(((num_unknown, len(vocabulary.names)), vocabulary))
    if matches:
        _, best = min(matches, key=lambda match: match[0])
        return best

    if len(phase_of_key) > MAX_PHASES:
        folder = label_files[0].path.parent
        raise LemonError(f"{folder}: has {len(phase_of_key):,} different phases; at most {MAX_PHASES} are allowed")
    names = [key if key.isdigit() else phase for key, phase in phase_of_key.items()]
    return PhaseVocabulary("custom", names, UNNUMBERED)


def _phase_key(phase: str) -> str:
    """Return a form in which different spellings of one phase, such as "3" and "3.0", are equal."""
    number = WHOLE_NUMBER.fullmatch(phase)
    if number:
        return str(int(number[1]))
    return alphanumeric_key(phase)


def _as_predictions(
    label_files: Sequence[PhaseFile],
    prediction_files: Sequence[PhaseFile],
    vocabulary: PhaseVocabulary,
    fps: float | None,
    relaxed: bool,
) -> ClassPredictions:
    """Join each predicted frame to its label."""
    labels = []
    predicted = []
    videos = []
    for video, (label_file, prediction_file) in enumerate(zip(label_files, prediction_files, strict=True)):
        video_labels = label_file.ids(vocabulary.names, vocabulary.first_number)
        labels.append(video_labels[_label_rows(prediction_file, label_file)])
        predicted.append(prediction_file.ids(vocabulary.names, vocabulary.first_number))
        videos.append(np.full(len(prediction_file.frames), video))
    one_hot = np.eye(len(vocabulary.names))
    return ClassPredictions(
        groups=np.concatenate(videos),
        num_groups=len(label_files),
        labels=one_hot[np.concatenate(labels)] > 0,
        scores=one_hot[np.concatenate(predicted)],
        fps=_prediction_rate(prediction_files, fps, relaxed),
    )


def _label_rows(predictions: PhaseFile, labels: PhaseFile) -> Rows:
    """Return the row of each predicted frame's label. Predictions may be of every n-th frame, but must have no gap."""
    rows = np.searchsorted(labels.frames, predictions.frames).clip(max=len(labels.frames) - 1)
    unlabelled = np.flatnonzero(labels.frames[rows] != predictions.frames)
    if unlabelled.size:
        location = f"{predictions.path}, line {predictions.lines[unlabelled[0]]}"
        raise LemonError(f"{location}: frame {predictions.frames[unlabelled[0]]} is not in {labels.path}")

    stride = int(np.median(np.diff(rows))) if len(rows) > 1 else 1
    end = len(labels.frames)
    if stride > 1:
        end -= stride + stride // 2  # Cholec80's last second has no image, so predictions may stop a stride early
    missing = np.setdiff1d(np.arange(rows[0] % stride, end, stride), rows)
    if missing.size:
        frame = f"frame {labels.frames[missing[0]]} ({labels.path}, line {labels.lines[missing[0]]})"
        raise LemonError(f"{predictions.path}: has no prediction for {frame}; are both numbered at one rate?")
    return rows


def _prediction_rate(files: Sequence[PhaseFile], fps: float | None, relaxed: bool) -> float:
    """Return the predictions per second. `fps` is the rate at which frames are numbered, and is guessed if None."""
    strides: list[int] = []
    for file in files:
        strides += np.diff(file.frames).tolist() if len(file.frames) > 1 else [1]
    stride = float(np.median(strides))
    if fps:
        return fps / stride
    if relaxed and stride not in (1, 5, 25):
        raise LemonError(f"{files[0].path}: its frames go up by {stride:g}; give the rate of their numbers with --fps")
    is_numbered_at_25_fps = stride > 1 or max(file.frames[-1] for file in files) > MAX_FRAMES_AT_1_FPS
    return (25 if is_numbered_at_25_fps else 1) / stride
