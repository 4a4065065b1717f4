"""Curates the still images that can share a pack, and gives each of the others a folder, as a video has."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

from lemonkit._io.batching import batched
from lemonkit._io.files import UnusableFileError
from lemonkit._io.progress import notice, progress_bar
from lemonkit.curation.config import Curation
from lemonkit.curation.executors.base import Executor, TaskAbandonedError, WorkerContext
from lemonkit.curation.executors.checks import check_worker_can_use, check_worker_sees
from lemonkit.curation.state import CuratedVideo, Inventory, LockedDataset
from lemonkit.curation.video.stills import process_stills
from lemonkit.dataset import Source, VideoResult
from lemonkit.dataset.integrity import damaged
from lemonkit.dataset.packs import MAX_STILLS_PER_PACK, Pack
from lemonkit.dataset.step_keys import StepKeys
from lemonkit.dataset.still_steps import unpack
from lemonkit.plugins.media import is_still_image


def curate_stills(
    videos: Collection[str],
    inventory: Inventory,
    dataset: LockedDataset,
    curation: Curation,
    keys: StepKeys,
    executor: Executor,
) -> dict[str, CuratedVideo]:
    """Return the results of those of some videos that are stills in a pack. The other stills are unpacked."""
    store = dataset.writer.store
    for pack in store.packs:
        if pack.damage:
            notice(f"{pack.damage.fault}; its images are curated again.")
    plain = [video for video in videos if not store.has_folder(video) and not dataset.verdicts_on(video)]
    curated = dict(_current_stills(plain, inventory, dataset, keys))
    sources = _still_files([video for video in sorted(plain) if video not in curated], inventory, curation)
    for result in _pack_in_batches(sources, dataset, executor):
        curated[result.video] = CuratedVideo(result, from_file=True, damaged_files=[])

    for video in videos:
        earlier = None if video in curated or store.has_folder(video) else _earlier_pack(video, dataset)
        if earlier:
            unpack(earlier.still(video), dataset.path, store.steps(video))
    store.packs.refresh()
    return curated


def _current_stills(
    videos: Sequence[str], inventory: Inventory, dataset: LockedDataset, keys: StepKeys
) -> Iterator[tuple[str, CuratedVideo]]:
    """Yield the stills whose packed results are intact, and follow the settings."""
    rules = keys.rules([])
    for video in videos:
        for pack in dataset.writer.store.packs.holding(video):
            still = pack.still(video)
            frame = still.stored_frame(dataset.path)
            if frame and not frame.is_intact():
                remedy = "it has been made again" if inventory.has_file(video) else "without its file, it is lost"
                notice(f"{damaged(frame.shard).fault} in the frame at byte {frame.offset}; {remedy}.")
            elif still.result.rules == rules:
                yield video, CuratedVideo(still.result, inventory.has_file(video), damaged_files=[])
                break


def _still_files(videos: Sequence[str], inventory: Inventory, curation: Curation) -> list[Source]:
    """Return the first file of each of the videos that is a still image."""
    sources = []
    for video in videos:
        source = next((source for source in inventory.files_by_video[video] if not source.error), None)
        with suppress(UnusableFileError):
            if source and is_still_image(source.path, curation.readers):
                sources.append(source)
    return sources


def _pack_in_batches(sources: Sequence[Source], dataset: LockedDataset, executor: Executor) -> list[VideoResult]:
    """Curate stills on the executor, a pack at a time, and return the results of those that give one."""
    results: list[VideoResult] = []
    if not sources:
        return results
    with progress_bar("Curating images", len(sources)) as bar:

        def submit(batch: Sequence[Source]) -> Future[list[VideoResult]]:
            packs = {source.video: _earlier_pack(source.video, dataset) for source in batch if source.video}
            earlier = {video: pack.relative_path for video, pack in packs.items() if pack}
            task = partial(_curate_batch, batch, earlier, dataset.path.absolute())
            return executor.submit_with_bar(task, bar, len(batch))

        for _, future in executor.as_completed(batched(sources, MAX_STILLS_PER_PACK), submit):
            with suppress(TaskAbandonedError):  # each is then tried alone, to find the one that kills workers
                results += future.result()
    return results


def _curate_batch(
    sources: Sequence[Source], earlier_packs: dict[str, str], dataset: Path, worker: WorkerContext
) -> list[VideoResult]:
    """Take stills through their steps, which end in their pack. This runs on a worker."""
    check_worker_sees(dataset, sources[0], has_file=False)
    check_worker_can_use(worker.embedder.device)
    return process_stills(sources, earlier_packs, dataset, worker.curation, worker.embedder, worker.on_progress)


def _earlier_pack(video: str, dataset: LockedDataset) -> Pack | None:
    """Return the pack that has a still's stored result. Of several, that is the one which the tables name."""
    packs = dataset.writer.store.packs.holding(video)
    listed = [pack for pack in packs if dataset.lists_in(video, pack)]
    return next(iter(listed or packs), None)
