"""How much of a curation is already done."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lemonkit.curation.cases import catalogued
from lemonkit.curation.config import Curation
from lemonkit.curation.embedder import Embedder
from lemonkit.curation.inputs import gather_sources
from lemonkit.curation.probing import GONE, is_unchanged
from lemonkit.curation.video import VideoJob
from lemonkit.curation.visits import WITHDRAWN
from lemonkit.dataset import Review, VideoSteps, read_sources, settled_videos


@dataclass(frozen=True)
class Survey:
    """Counts of files. If it `is_current`, curating would only try the unusable ones again."""

    usable: int
    analysed: int
    unusable: int
    is_current: bool


def survey_curation(
    inputs: Sequence[Path], output: Path, curation: Curation, table: Path | None, case_pattern: str | None
) -> Survey:
    known, earlier = read_sources(output)
    sources, _ = catalogued(gather_sources(inputs, known, output), earlier, table, case_pattern)
    curation.announce_changes_to(output)
    review = Review(output)
    curation = curation.taught_by(review)
    settled, embedder = settled_videos(output, curation.rules(review)), Embedder(curation.embedder, "cpu")
    back = {source.video for source in known if source.error == GONE and is_unchanged(source)}
    failed = {s.video for s in known if s.error} - {s.video for s in known if not s.error} - back - set(settled)
    usable = [source for source in sources if (source.video not in failed if source.video else not source.error)]
    analysed = sum(
        source.video in settled
        or VideoJob(source, VideoSteps(output, source.video), review.verdicts(source.video), curation, embedder).is_done
        for source in usable
        if source.video
    )
    before = {(source.path, source.modified_ns): replace(source, error=None) for source in known}
    unchanged = all(before.get((source.path, source.modified_ns)) == replace(source, error=None) for source in usable)
    withdrawn = sum(source.error == WITHDRAWN for source in known)
    is_current = bool(settled) and unchanged and {source.video for source in usable} == set(settled)
    return Survey(len(usable), analysed, len(sources) - len(usable) - withdrawn, is_current)
