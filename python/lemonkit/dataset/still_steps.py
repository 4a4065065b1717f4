"""Holds one still image's steps in memory, on their way into a pack or out of one."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.images import as_boxes
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.packs import PackedStill, pack_mask
from lemonkit.dataset.results import (
    Analysis,
    ScreeningResult,
    StepKind,
    VideoResult,
    found_in,
    location_columns,
    with_columns,
)
from lemonkit.dataset.schema import score_columns
from lemonkit.dataset.shards import ShardWriter, StoredFrame
from lemonkit.dataset.step_keys import PixelHashes
from lemonkit.dataset.steps import StepCache


class StillSteps:
    """A step cache in memory, whose JPEG goes into a pack's tar file. It implements `steps.Steps`.

    It begins with the steps of the still's earlier result, if a pack has one.
    """

    def __init__(self, video: str, shard: ShardWriter, dataset: Path, earlier: PackedStill | None) -> None:
        self.video = video
        self._shard = shard
        self._screenings: dict[str, ScreeningResult] = {}
        self._analyses: dict[str, Analysis] = {}
        self._earlier_frame = earlier.stored_frame(dataset) if earlier else None
        if earlier:
            steps = earlier.result.steps
            self._screenings[steps[StepKind.SCREENING]] = _screening_of(earlier)
            if earlier.embedding is not None:
                self._analyses[steps[StepKind.ANALYSIS]] = _analysis_of(earlier)

    def read_screening(self, step: str) -> ScreeningResult | None:
        """Return a screening, if it is held."""
        return self._screenings.get(step)

    def write_screening(self, step: str, screening: ScreeningResult) -> None:
        """Hold a screening."""
        self._screenings[step] = screening

    def read_analysis(self, step: str) -> Analysis | None:
        """Return an analysis, if it is held."""
        return self._analyses.get(step)

    def write_analysis(self, step: str, analysis: Analysis) -> None:
        """Hold an analysis."""
        self._analyses[step] = analysis

    def read_shard(self, step: str) -> None:
        """Return None, since each pack needs the JPEG anew."""

    def write_shard(
        self, step: str, pixel_hashes: PixelHashes, jpegs: Iterable[bytes], embeddings: NDArray[np.float16]
    ) -> list[StoredFrame]:
        """Append the JPEG, if the still is kept, to the pack's tar file."""
        return self._shard.append_all(self.video, pixel_hashes, jpegs)

    def find_reusable_frames(self, pixel_hashes: PixelHashes) -> dict[int, StoredFrame]:
        """Return the earlier JPEG, if it is intact and has the pixels that are asked for."""
        frame = self._earlier_frame
        if frame and pixel_hashes.get(frame.number) == frame.pixel_hash and frame.is_intact():
            return {frame.number: frame}
        return {}

    def packed(self, result: VideoResult) -> PackedStill:
        """Return what a pack stores of a result that was made from these steps."""
        mask = self._screenings[result.steps[StepKind.SCREENING]].masks.union
        analysis = self._analyses.get(result.steps.get(StepKind.ANALYSIS, ""))
        return PackedStill(result, pack_mask(mask), analysis.embeddings if analysis else None)


def unpack(still: PackedStill, dataset: Path, cache: StepCache) -> None:
    """Write a packed still's steps and result into a folder, as a video has."""
    result = replace(still.result, pack=None)
    cache.write_screening(result.steps[StepKind.SCREENING], _screening_of(still))
    if still.embedding is not None:
        cache.write_analysis(result.steps[StepKind.ANALYSIS], _analysis_of(still))
    frame = still.stored_frame(dataset)
    cache.write_result(copy_out_of_pack(result, frame, still.embedding, cache))


def copy_out_of_pack(
    result: VideoResult, frame: StoredFrame | None, embedding: NDArray[np.float16] | None, cache: StepCache
) -> VideoResult:
    """Copy a still's JPEG from its pack into a shard, and return a result that locates it there.

    Without an embedding, the result says that it has to be embedded again.
    """
    if result.frames is None:
        return result
    if embedding is None:
        result = replace(result, shard_embedder={})
        embedding = np.zeros((1, 0), np.float16)
    pixel_hashes = {frame.number: frame.pixel_hash} if frame else {}
    jpegs = [frame.read() if frame.is_intact() else b""] if frame else []
    copies = cache.write_shard(result.steps[StepKind.FRAMES], pixel_hashes, jpegs, embedding)
    if frame and not frame.is_intact():
        # Under its true checksum the copy is known to be damaged, and so is its step.
        copies = [replace(copy, checksum=frame.checksum) for copy in copies]
        cache.discard_step(result.steps[StepKind.FRAMES])
    assert result.frames is not None
    return replace(result, frames=with_columns(result.frames, location_columns(copies, 1)))


def _screening_of(still: PackedStill) -> ScreeningResult:
    reason = still.result.reason if still.result.frames is None else None
    return ScreeningResult(still.result.info, {}, reason, VideoMasks([still.mask]), still.result.stereo)


def _analysis_of(still: PackedStill) -> Analysis:
    frames = still.result.frames
    assert frames is not None
    assert still.embedding is not None
    return Analysis(
        times=frames["time"].to_numpy(),
        boxes=[as_boxes(boxes) for boxes in frames["boxes"].to_pylist()],
        embeddings=still.embedding,
        scores={name: frames[column].to_numpy() for name, column in score_columns(frames).items()},
        found=found_in(frames),
    )
