"""Takes a batch of still images through a video's steps together, and stores them in one pack."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lemonkit._io.files import UnusableFileError
from lemonkit._io.folders import private_folder
from lemonkit.curation.config import Curation
from lemonkit.curation.ingest.sources import open_source
from lemonkit.curation.video.analyse import AnalysedStill, Still, analyse_stills
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import gpu_errors, gpu_failure
from lemonkit.curation.video.process import VideoPipeline, pixel_scorers, step_keys
from lemonkit.dataset import Source, Verdicts, VideoResult
from lemonkit.dataset.packs import PackedStill, Packs, write_pack
from lemonkit.dataset.shards import ShardWriter
from lemonkit.dataset.steps import lock_videos
from lemonkit.dataset.still_steps import StillSteps
from lemonkit.plugins.filters import RegionFilter


def process_stills(
    sources: Sequence[Source],
    earlier_packs: Mapping[str, str],
    dataset: Path,
    curation: Curation,
    embedder: Embedder,
    on_progress: Callable[[float], None],
) -> list[VideoResult]:
    """Curate stills that have no verdicts, and return the results of those that give one.

    `earlier_packs` has the pack of each still that is in one, by its id. Progress is counted in stills.
    """
    batch = _StillBatch(earlier_packs, dataset, curation, embedder)
    region_filters = curation.of_kind(RegionFilter)
    try:
        to_analyse = batch.screen(sources)
        for still, analysed in analyse_stills(to_analyse, region_filters, pixel_scorers(curation), embedder):
            if isinstance(analysed, AnalysedStill):
                batch.finish(still.name, analysed)
            on_progress(batch.finished_count)
        return batch.store()
    except gpu_errors() as error:
        raise gpu_failure(error) from None


class _StillBatch:
    """The stills of one pack. One that fails is left out, and is later tried alone, which names the cause."""

    def __init__(self, earlier_packs: Mapping[str, str], dataset: Path, curation: Curation, embedder: Embedder) -> None:
        self._earlier_packs = earlier_packs
        self._dataset = dataset
        self._curation = curation
        self._embedder = embedder
        self._keys = step_keys(curation)
        self._packs = Packs(dataset, private_folder(dataset))
        self._tar = io.BytesIO()
        self._shard = ShardWriter(self._tar, dataset)
        self._unfinished: dict[str, tuple[VideoPipeline, StillSteps]] = {}
        self._need_no_model: list[str] = []
        self._finished: list[PackedStill] = []

    @property
    def finished_count(self) -> int:
        """How many stills have their result."""
        return len(self._finished)

    def screen(self, sources: Sequence[Source]) -> Iterator[Still]:
        """Read and screen each still, and yield those that the models have to see."""
        for source in sources:
            assert source.video
            steps = StillSteps(source.video, self._shard, self._dataset, self._earlier(source.video))
            try:
                image = open_source(source, self._curation.readers, self._curation.options.short_side)
                pipeline = VideoPipeline(image, steps, self._keys, Verdicts(), self._curation, self._embedder)
                still = pipeline.still_to_analyse()
            except UnusableFileError:
                continue
            self._unfinished[source.video] = pipeline, steps
            if still is None:
                self._need_no_model.append(source.video)
            else:
                yield still

    def finish(self, video: str, analysed: AnalysedStill | None = None) -> None:
        """Decide on a still, and add it to the pack."""
        pipeline, steps = self._unfinished.pop(video)
        with suppress(UnusableFileError):
            self._finished.append(steps.packed(pipeline.run(analysed)))

    def store(self) -> list[VideoResult]:
        """Write the pack, and return its results."""
        for video in self._need_no_model:
            self.finish(video)
        self._shard.close()
        if not self._finished:
            return []
        stills = sorted(self._finished, key=lambda still: still.result.video)
        with lock_videos(self._dataset, stills[0].result.video):
            return write_pack(self._dataset, private_folder(self._dataset), stills, self._tar.getvalue())

    def _earlier(self, video: str) -> PackedStill | None:
        if video not in self._earlier_packs:
            return None
        return self._packs.at(self._earlier_packs[video]).still(video)
