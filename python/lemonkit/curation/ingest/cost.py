"""Estimates the time and the disk space that curation will take, from short trials on this machine."""

import contextlib
import hashlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import lemon_core as lc
from lemonkit._io.images import encode_jpeg
from lemonkit._nn.devices import fast_precision, inference_batch_size
from lemonkit._nn.threads import shared_threads, thread_count
from lemonkit.curation.config import CurateOptions, Curation, ExecutionOptions
from lemonkit.curation.executors.local import busy_cores
from lemonkit.curation.ingest.sources import open_source
from lemonkit.dataset import Source
from lemonkit.errors import LemonError
from lemonkit.plugins.filters import RegionFilter
from lemonkit.plugins.media import MediaFile
from lemonkit.plugins.readers import STORYBOARD_SIDE

OVERHEAD_BYTES_PER_FRAME = 1600  # the embedding, the tar header and the rows in the tables
STORYBOARD_FRAMES = STORYBOARD_SIDE**2
MAX_FORMATS_TRIED = 12
MAX_FRAMES_TRIED = 20
MAX_BYTES_HASHED = 32 << 20

SourceWithInfo = tuple[Source, lc.VideoInfo]


@dataclass(frozen=True)
class Estimate:
    """The cost of curation on `cores` of this machine's cores, if every frame were kept. Clustering is not counted."""

    frames: int
    seconds: float
    bytes: int
    device: str
    cores: int


@dataclass(frozen=True)
class _UnitCosts:
    """What the files of one format cost, on one core."""

    hashing_seconds_per_byte: float
    decoding_seconds_per_frame: float  # with the encoding of the JPEG
    region_filter_seconds_per_frame: float
    jpeg_bytes_per_frame: float


def estimate_curation(
    files: Sequence[SourceWithInfo], curation: Curation, device: str, execution: ExecutionOptions
) -> Estimate | None:
    """Estimate the cost of curating some files, or return None if none of them can be decoded.

    The trials run on one core. Curation spreads that work over its workers, and over the stages within each.
    """
    groups = _group_by_format(files)
    with shared_threads(users=thread_count()):
        measured = _measure_formats(groups, curation)
        if not measured:
            return None
        embedding_seconds = _time_embedder(curation, device)

    default_costs = measured[min(measured)]
    frames = 0
    core_seconds = 0.0
    size = 0.0
    for index, group in enumerate(groups):
        costs = measured.get(index, default_costs)
        for source, info in group:
            sampled = max(1, math.ceil(info.duration * curation.options.fps))
            decoded = sampled + STORYBOARD_FRAMES if info.fps else sampled
            frames += sampled
            core_seconds += source.size * costs.hashing_seconds_per_byte
            core_seconds += decoded * (costs.decoding_seconds_per_frame + embedding_seconds)
            core_seconds += sampled * costs.region_filter_seconds_per_frame
            size += sampled * (costs.jpeg_bytes_per_frame + OVERHEAD_BYTES_PER_FRAME)
    cores = busy_cores(execution, device, len(files))
    return Estimate(frames, core_seconds / cores, round(size), device, cores)


def _group_by_format(files: Sequence[SourceWithInfo]) -> list[list[SourceWithInfo]]:
    """Group files by codec and size. The group with the most footage comes first."""
    groups = defaultdict(list)
    for source, info in files:
        groups[info.codec, info.width, info.height].append((source, info))

    def total_duration(group: list[SourceWithInfo]) -> float:
        return sum(info.duration for _, info in group)

    return sorted(groups.values(), key=total_duration, reverse=True)


def _measure_formats(groups: Sequence[Sequence[SourceWithInfo]], curation: Curation) -> dict[int, _UnitCosts]:
    """Return the costs of the first groups that can be decoded, by index. A group's longest file stands for it."""
    measured = {}
    for index, group in enumerate(groups[:MAX_FORMATS_TRIED]):
        longest, _ = max(group, key=lambda file: file[1].duration)
        with contextlib.suppress(LemonError, OSError):
            measured[index] = _measure_costs(longest, curation)
    return measured


def _measure_costs(source: Source, curation: Curation) -> _UnitCosts:
    media = open_source(source, curation.readers, curation.options.short_side)
    region_filter_seconds = _time_region_filters(media.size, curation)
    hashing_seconds = _time_hashing(source.path)
    decoding_seconds = _time_decoding(media, curation.options)
    # The storyboard is spread over the video, whose first frames may be black.
    storyboard_jpeg = encode_jpeg(media.storyboard_image(), curation.options.jpeg_quality)
    jpeg_bytes = len(storyboard_jpeg) / len(media.storyboard)
    return _UnitCosts(hashing_seconds, decoding_seconds, region_filter_seconds, jpeg_bytes)


def _time_hashing(path: Path) -> float:
    """Return the seconds that it takes to read and hash one byte of a file."""
    start = time.perf_counter()
    with path.open("rb") as file:
        data = file.read(MAX_BYTES_HASHED)
    hashlib.sha256(data)
    return (time.perf_counter() - start) / max(len(data), 1)


def _time_decoding(media: MediaFile, options: CurateOptions) -> float:
    """Return the seconds that it takes to decode one sampled frame and encode it as a JPEG."""
    start = time.perf_counter()
    frames = media.sample(options.fps, options.tolerance)
    if not media.is_still:
        next(frames, None)  # opening a video is no cost of each frame
        start = time.perf_counter()
    count = 0
    for frame in itertools.islice(frames, MAX_FRAMES_TRIED):
        encode_jpeg(frame.pixels, options.jpeg_quality)
        count += 1
    return (time.perf_counter() - start) / max(count, 1)


def _time_region_filters(size: tuple[int, int], curation: Curation) -> float:
    """Return the seconds that the region filters take on one frame of this size."""
    width, height = size
    blank = np.zeros((height, width, 3), np.uint8)
    mask = np.ones((height, width), bool)

    def run_filters() -> None:
        for region_filter in curation.of_kind(RegionFilter):
            with contextlib.suppress(LemonError):  # its weights may be out of reach
                region_filter.find([blank], mask)

    run_filters()  # the first call loads their models
    start = time.perf_counter()
    run_filters()
    return time.perf_counter() - start


def _time_embedder(curation: Curation, device: str) -> float:
    """Return the seconds that the embedder takes on one frame. Its weights are made up, to spare their download."""
    encoder = curation.embedder.outline().to_empty(device=device).requires_grad_(False).eval()
    for tensor in [*encoder.parameters(), *encoder.buffers()]:
        tensor.fill_(1)
    batch = [np.zeros((encoder.size, encoder.size, 3), np.uint8)] * inference_batch_size(device)
    with fast_precision(device):
        encoder.embed(batch)  # the first call is slower
        start = time.perf_counter()
        encoder.embed(batch)
    return (time.perf_counter() - start) / len(batch)
