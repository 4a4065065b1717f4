"""The record of de-identification: what was removed from each case and why, by which filters, and how it was audited.

A data set and each export have one, as a page that prints and as JSON. It holds no image, and goes by ids alone.
"""

import datetime
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import atomic
from lemonkit._io.pages import write_page
from lemonkit.curation.record.removals import describe_cases, total_of
from lemonkit.dataset import Dataset
from lemonkit.dataset.audit import RandomAudit
from lemonkit.dataset.schema import REPORT_DATA_FILE, REPORT_FILE
from lemonkit.plugins.registry import registry

FORMAT = 1
# The page stays printable for any archive. The JSON file has all.
MAX_CASES_SHOWN = 1000
MAX_VIDEOS_SHOWN = 50  # of a case
MAX_SPANS_SHOWN = 40  # of a video


@dataclass(frozen=True)
class HandOver:
    """What an export holds of a data set.

    Attributes:
        kind: "images", "videos", "clips" or "dataset".
        videos: The ids of its videos.
        frames: For each row of the frames table, whether it was chosen.
        choice: Sentences that say how they were chosen, and name nobody.
        consent: A sentence that says how consent was taken into account.
        checked_every: Of the frames of an exported video, the filters checked every n-th.
    """

    kind: str
    videos: Sequence[str]
    frames: NDArray[np.bool_]
    choice: Sequence[str]
    consent: str
    checked_every: int | None = None


def write_record(folder: Path, dataset: Dataset, hand_over: HandOver | None = None) -> None:
    """Write the record of a whole data set, or of what an export holds of it, into a folder."""
    record = _record_of(dataset, hand_over)
    with atomic(folder / REPORT_DATA_FILE) as partial:
        partial.write_text(json.dumps(record) + "\n")
    limits = {"max_cases": MAX_CASES_SHOWN, "max_videos": MAX_VIDEOS_SHOWN, "max_spans": MAX_SPANS_SHOWN}
    write_page(folder / REPORT_FILE, __name__, "record.html", **record, **limits)


def has_record(folder: Path) -> bool:
    """Tell whether a folder has both files of a record."""
    return (folder / REPORT_FILE).exists() and (folder / REPORT_DATA_FILE).exists()


def delete_record(folder: Path) -> None:
    """Delete a folder's record before its content changes, so that a killed command leaves none that is untrue."""
    (folder / REPORT_FILE).unlink(missing_ok=True)
    (folder / REPORT_DATA_FILE).unlink(missing_ok=True)


def _record_of(dataset: Dataset, hand_over: HandOver | None) -> dict[str, Any]:
    videos = set(hand_over.videos if hand_over else dataset.videos["video"].to_pylist())
    cases = describe_cases(dataset, videos, hand_over.frames if hand_over else dataset.column("kept").to_numpy())
    export = None
    if hand_over:
        export = {name: getattr(hand_over, name) for name in ("kind", "choice", "consent", "checked_every")}
    summaries = {entry.name: entry.summary for entry in registry().entries if entry.kind == "filter"}
    return {
        "format": FORMAT,
        "date": datetime.date.today().isoformat(),
        "lemonkit": metadata.version("lemonkit"),
        "fingerprint": dataset.fingerprint,
        "export": export,
        "has_consent_column": dataset.has_consent_column,
        "totals": total_of(cases),
        "withdrawn_videos": len(dataset.review.withdrawn_videos()),
        "sampling": {name: dataset.recipe.get(name) for name in ("fps", "short_side", "jpeg_quality", "embedder")},
        "filters": [record | {"summary": summaries.get(record["name"], "")} for record in dataset.recipe["filters"]],
        "audit": asdict(RandomAudit(dataset).result(videos)),
        "cases": cases,
    }
