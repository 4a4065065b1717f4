"""The keys of the step cache. Each is a hash of all that a stored result depends on."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from typing import Any

from lemonkit._io.hashing import key_of
from lemonkit._io.images import Boxes
from lemonkit.dataset.manifest import Manifest, tables_version
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import FrameSpec, Record, StepKind, VideoResult

READER_VERSION = 3  # raise it when a built-in reader decodes to other pixels, so that stored steps are made again

# The entries of a recipe that only matter once every video has been processed.
_SELECTION_SETTINGS = ("select", "seed")

VerdictsAsJson = list[dict[str, Any]]
PixelHashes = Mapping[int, str]  # by frame number


@dataclass(frozen=True)
class StepKeys:
    """Makes the keys of stored data from a curation's settings. Each key depends only on what affects its data.

    Attributes:
        recipe: The record of all settings, as the manifest has it.
        fps: The sampling rate.
        tolerance: How far a sampled frame may lie from its time, in seconds.
        short_side: The size at which frames are decoded.
        jpeg_quality: The quality of stored frames.
        embedder: The embedder's record.
        screening_filters: The records of the video filters and mask filters.
        region_filters: The records of the region filters.
        pixel_scorers: The records, without thresholds, of the frame filters that read pixels.
        plugin_readers: The records of all readers that are not built in. READER_VERSION stands for the others.
        video_readers: Those of them that read the video at hand: one, or none.
        keeps_both_eyes: Whether stereo footage is left as it is.
    """

    recipe: Record
    fps: float
    tolerance: float
    short_side: int
    jpeg_quality: int
    embedder: Record
    screening_filters: list[Record]
    region_filters: list[Record]
    pixel_scorers: list[Record]
    plugin_readers: list[Record] = field(default_factory=list)
    video_readers: list[Record] = field(default_factory=list)
    keeps_both_eyes: bool = False

    def screening_step(self, overruled: bool, follows_views: bool = False) -> str:
        """Return the name of a screening. It is `overruled` if a video is let in although a filter rejected it.

        One that `follows_views` has a mask for each field of view that sampling has shown.
        """
        sampling = [self.fps, self.tolerance] if follows_views else []
        key = key_of([*self._decoding, self.embedder], self.screening_filters, overruled, *sampling)
        return f"{StepKind.SCREENING}-{key}"

    def analysis_step(self, masks: VideoMasks) -> str:
        """Return the name of the analysis of a video with these masks."""
        sampling = [self.fps, self.tolerance]
        models = [self.region_filters, self.pixel_scorers]
        key = key_of([*self._decoding, self.embedder], masks.key, sampling, models)
        return f"{StepKind.ANALYSIS}-{key}"

    def frames_step(self, analysis_step: str, pixel_hashes: PixelHashes) -> str:
        """Return the name of the shard that holds these frames of an analysis."""
        return f"{StepKind.FRAMES}-{key_of(analysis_step, list(pixel_hashes.items()))}"

    def rebuilt_step(self, kind: StepKind, earlier_steps: Mapping[str, str], pixel_hashes: PixelHashes) -> str:
        """Return the name of a shard that is made from a video's earlier steps, without its file."""
        return f"{kind}-{key_of(earlier_steps, list(pixel_hashes.items()), self.embedder)}"

    def pixel_hashes(self, masks: VideoMasks, frames: Iterable[FrameSpec]) -> PixelHashes:
        """Return a key of each frame's pixels. A stored JPEG with the same key can be reused."""
        rendering = key_of(*self._decoding, masks.key, self.jpeg_quality)
        hashes = {}
        for frame in frames:
            pixel_hash = key_of(rendering, frame.time, frame.filter_boxes.tolist())
            if len(frame.reviewer_boxes):
                pixel_hash += f"+{key_of(frame.reviewer_boxes.tolist())}"
            hashes[frame.number] = pixel_hash
        return hashes

    @staticmethod
    def repainted_pixel_hash(pixel_hash: str, reviewer_boxes: Boxes) -> str:
        """Return a stored JPEG's pixel hash once these boxes are on it. It is unchanged if they already are.

        `pixel_hashes` never gives a repainted hash, so the frame is rendered from its file again if that returns.
        """
        boxes_key = key_of(reviewer_boxes.tolist())
        if pixel_hash.endswith(boxes_key):
            return pixel_hash
        return f"{pixel_hash}+painted+{boxes_key}"

    def rules(self, verdicts: VerdictsAsJson) -> str:
        """Return a key of all that decides the result of a video with these verdicts, besides its content."""
        return key_of(self._settings_key, verdicts)

    def fingerprint(self, results: Iterable[VideoResult], video_rows: Sequence[Mapping[str, Any]]) -> str:
        """Return the fingerprint of a data set with these results and this videos table."""
        return key_of(self.recipe, [_result_key(result) for result in results], video_rows)

    def tables(self, manifest: Manifest, review_key: str | None) -> str:
        """Return a key of a data set's tables, and of the settings and verdicts that they should follow."""
        return key_of(tables_version(manifest), self.recipe, review_key)

    @property
    def _decoding(self) -> list[Any]:
        """All that the decoded pixels depend on, besides the file."""
        return [READER_VERSION, self.short_side, self.keeps_both_eyes, *self.video_readers]

    @cached_property
    def _settings_key(self) -> str:
        settings = {name: value for name, value in self.recipe.items() if name not in _SELECTION_SETTINGS}
        return key_of(settings, READER_VERSION, _lemonkit_version(), *self.plugin_readers)


def without_thresholds(record: Record, thresholds: Collection[str]) -> Record:
    """Return a filter's record without the named options, which change its decisions but not its stored output."""
    options = {name: value for name, value in record["options"].items() if name not in thresholds}
    return record | {"options": options}


def _result_key(result: VideoResult) -> str:
    """Return a key of a video's public data and of the decisions on it."""
    reasons = [] if result.frames is None else result.frames["reason"].to_pylist()
    steps = {kind: step for kind, step in result.steps.items() if kind != StepKind.RESERVE}
    return key_of(steps, result.reason, hashlib.sha256(repr(reasons).encode()).hexdigest())


@cache
def _lemonkit_version() -> str:
    return metadata.version("lemonkit")
