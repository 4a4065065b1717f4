"""Extracts a frozen backbone's features. They are cached in chunks, so each is computed once and a pass resumes."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from torch import Tensor

from lemonkit._io.batching import batched
from lemonkit._io.checked_files import write_array
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import RGBImage, resize
from lemonkit._io.prefetching import prefetched
from lemonkit._io.progress import ProgressBar, format_count, progress_bar
from lemonkit._io.video_decoding import notice_damage
from lemonkit._nn.devices import inference_batch_size
from lemonkit.errors import LemonError, first_line
from lemonkit.evaluation.cache import BackboneCache, cached_array, is_array_cached, weights_seed
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.images import CHUNK_SIZE, ImageSource, chunks_of
from lemonkit.plugins.backbones import Backbone, Encoder, encoder_of
from lemonkit.plugins.evaluation import Features, Rows, WholeVideos
from lemonkit.plugins.media import open_media
from lemonkit.plugins.networks import Reads
from lemonkit.plugins.readers import Reader
from lemonkit.training import Rank, ValidationContext

MAX_TITLE_LENGTH = 40
ONLY_RANK = Rank(0, 1, torch.device("cpu"))
MIN_NEIGHBOUR_DISTANCE = 1e-2  # without it, a frozen frame or a title card would outweigh the rest of its video


def load_encoder(backbone: Backbone, device: str, seed: int) -> Encoder:
    """Build a backbone's network for inference. Random weights are those that the trainer starts from."""
    torch.manual_seed(weights_seed(backbone, seed))
    return encoder_of(backbone).to(device).eval()


@dataclass(frozen=True)
class FeatureMaps:
    """The feature maps of all the images. `read` gives some rows' maps at each depth, whose channels are `widths`."""

    widths: Sequence[int]
    read: Callable[[Rows], list[NDArray[np.float16]]]
    is_cached: bool = True


class FeatureExtractor:
    """Runs a backbone on the images whose features are not cached. `label` names it in results and messages.

    With several ranks, all must make the same calls. Each computes a part, and all get the whole.
    """

    def __init__(
        self, label: str, load: Callable[[], Encoder], cache: BackboneCache, bf16: bool, rank: Rank = ONLY_RANK
    ) -> None:
        self.label = label
        self.cache = cache
        self._load = load
        self._bf16 = bf16
        self._rank = rank
        self._blank_maps: dict[int, Tensor] = {}

    @classmethod
    def of_backbone(
        cls, label: str, backbone: Backbone, evaluation: Evaluation, cache_folder: Path, seed: int | None = None
    ) -> Self:
        """Return an extractor that loads the backbone only if some features are missing from the cache.

        `seed` replaces the evaluation's, as that of any random weights.
        """
        if seed is None:
            seed = evaluation.seed
        cache = BackboneCache.of(backbone, seed, evaluation.bf16, cache_folder)
        return cls(label, partial(load_encoder, backbone, evaluation.device, seed), cache, evaluation.bf16)

    @classmethod
    def in_training(cls, context: ValidationContext, bf16: bool) -> Self:
        """Return an extractor for a checkpoint that the trainer's ranks validate together."""
        return cls("in training", lambda: context.encoder, BackboneCache(context.scratch), bf16, context.rank)

    @cached_property
    def encoder(self) -> Encoder:
        """The backbone's network, which is loaded on first use."""
        return self._load()

    def features(self, images: ImageSource, also_cache: Iterable[int] = ()) -> Features:
        """Return the features of all the images. The same pass caches the feature maps at the depths `also_cache`."""
        files_by_chunk = self._cached_files(images, sorted(set(also_cache)))
        return np.concatenate([np.load(feature_file) for feature_file, *_ in files_by_chunk])

    def feature_maps(self, images: ImageSource, depths: Sequence[int], also_cache: Iterable[int] = ()) -> FeatureMaps:
        """Cache the images' feature maps at `depths` and at `also_cache` in one pass, and return the former."""
        all_depths = sorted({*depths, *also_cache})
        _, *files_by_depth = zip(*self._cached_files(images, all_depths), strict=True)
        files_by_wanted_depth = [files_by_depth[all_depths.index(depth)] for depth in depths]

        def read(rows: Rows) -> list[NDArray[np.float16]]:
            return [_read_rows(files, rows) for files in files_by_wanted_depth]

        return FeatureMaps([maps.shape[1] for maps in read(np.arange(1))], read)

    def uncached_features(self, images: ImageSource) -> Features:
        """Return the features of a few images, and store nothing."""

        def compute_share() -> list[NDArray[Any]]:
            rows = np.array_split(np.arange(len(images)), self._rank.count)[self._rank.index].tolist()
            batches = list(batched(rows, self._batch_size))
            return [features for [features] in self._run_on_parts(images, batches, [])]

        shares = self._rank.run_on_all(compute_share)
        return np.concatenate([features for share in shares for features in share])

    def uncached_maps(self, images: ImageSource, depths: Sequence[int]) -> FeatureMaps:
        """Return feature maps that the backbone computes whenever they are read."""
        unique_depths = sorted(set(depths))

        def read(rows: Rows) -> list[NDArray[np.float16]]:
            _, *maps = self._run_backbone(images.read(rows.tolist(), self.encoder.size), unique_depths)
            return [maps[unique_depths.index(depth)] for depth in depths]

        return FeatureMaps([len(maps) for maps in self._maps_of_blank_image(depths)], read, is_cached=False)

    def map_gib(self, images: ImageSource, depths: Sequence[int]) -> float:
        """Return the GiB that the images' feature maps would take in the cache."""
        return len(images) * sum(maps.half().nbytes for maps in self._maps_of_blank_image(depths)) / 2**30

    def video_features(self, videos: Sequence[Path], pooling: WholeVideos, readers: Sequence[Reader]) -> Features:
        """Return one pooled feature vector for each whole video."""
        files = self._rank.run_on_zero(
            lambda: [self.cache.video_feature_file(video, pooling, readers) for video in videos]
        )

        def cache_share() -> None:
            share = self._rank.share_of(list(dict(zip(files, videos, strict=True)).items()))
            with self._progress_bar(len(share)) as bar:
                for file, video in share:
                    cached_array(file, partial(self._pool_video, video, pooling, readers))
                    bar.advance()

        self._rank.run_on_all(cache_share)
        return np.stack([np.load(file) for file in files])

    def depths(self, head_name: str, reads: Reads) -> list[int]:
        """Return the depths of the feature maps that a head reads, and refuse a backbone that cannot give them."""
        depths = self.encoder.depths(reads)
        try:
            self._maps_of_blank_image(depths)
        except LemonError:
            raise
        except Exception as error:  # each of timm's families fails differently
            maps = format_count(len(depths), "feature map")
            problem = f"the head {head_name!r} reads {maps}, which {self.label} cannot give"
            raise LemonError(f"{problem} ({first_line(error)}); choose another head or backbone") from error
        return depths

    @torch.inference_mode()
    def _maps_of_blank_image(self, depths: Sequence[int]) -> list[Tensor]:
        """Return one image's C x h x w map at each depth, to tell their sizes."""
        if not self._blank_maps.keys() >= set(depths):
            encoder = self.encoder
            unique_depths = sorted(set(depths))
            image = torch.zeros(1, 3, encoder.size, encoder.size, device=encoder.mean.device)
            _, maps = encoder.maps(image, unique_depths)
            self._blank_maps |= {depth: batch[0] for depth, batch in zip(unique_depths, maps, strict=True)}
        return [self._blank_maps[depth] for depth in depths]

    def _cached_files(self, images: ImageSource, depths: Sequence[int]) -> list[list[Path]]:
        """Compute what the cache lacks. Return for each chunk the file of its features, then those of its maps."""
        # Rank 0 names the files, since another machine may have its own copy of the images, with other dates.
        files_by_chunk = self._rank.run_on_zero(
            lambda: {chunk: self.cache.feature_files(images, chunk, depths) for chunk in chunks_of(images)}
        )

        def cache_share() -> None:
            # A rank looks only for its own files, since NFS would go on to report the others' as missing.
            share = self._rank.share_of(list(files_by_chunk))
            missing = [chunk for chunk in share if not all(map(is_array_cached, files_by_chunk[chunk]))]
            with closing(self._run_on_parts(images, missing, depths)) as outputs_by_chunk:
                for chunk, outputs in zip(missing, outputs_by_chunk, strict=True):
                    for file, values in zip(files_by_chunk[chunk], outputs, strict=True):
                        write_array(file, values)

        self._rank.run_on_all(cache_share)
        return list(files_by_chunk.values())

    def _run_on_parts(
        self, images: ImageSource, parts: Sequence[Sequence[int]], depths: Sequence[int]
    ) -> Generator[list[NDArray[Any]]]:
        """Yield the backbone's outputs for each part of the rows, while a thread reads the next part."""
        if not parts:
            return
        size = self.encoder.size
        reading = (images.read(rows, size) for rows in parts)
        with self._progress_bar(sum(map(len, parts))) as bar, prefetched(reading, 1) as images_by_part:
            for part in images_by_part:
                yield self._run_backbone(part, depths, bar)

    @property
    def _batch_size(self) -> int:
        return inference_batch_size(self.encoder.mean.device.type)

    @torch.inference_mode()
    def _run_backbone(
        self, images: Iterable[RGBImage], depths: Sequence[int], bar: ProgressBar | None = None
    ) -> list[NDArray[Any]]:
        """Return the images' features in single precision, and then their maps at each depth in half precision."""
        encoder = self.encoder
        max_half = torch.finfo(torch.half).max
        outputs_by_batch = []
        for batch in batched(images, self._batch_size):
            with torch.autocast(encoder.mean.device.type, torch.bfloat16, enabled=self._bf16):
                features, maps = encoder.outputs(encoder.pixels(batch), depths)
            if not features.isfinite().all():
                raise LemonError(f"the backbone {self.label} gives features that are not finite")
            half_maps = [maps[depth].float().clamp(-max_half, max_half).half().cpu() for depth in depths]
            outputs_by_batch.append([features.float().cpu(), *half_maps])
            if bar:
                bar.advance(len(batch))
        return [torch.cat(batches).contiguous().numpy() for batches in zip(*outputs_by_batch, strict=True)]

    def _pool_video(self, video: Path, pooling: WholeVideos, readers: Sequence[Reader]) -> Features:
        with prefetched(_sample_video(video, pooling.fps, self.encoder.size, readers), self._batch_size) as frames:
            [frame_features] = self._run_backbone(frames, [])
        return typicality_weighted_mean(frame_features, pooling.neighbours)

    def _progress_bar(self, total: int) -> AbstractContextManager[ProgressBar]:
        return progress_bar(f"Features: {self.label}"[:MAX_TITLE_LENGTH], total)


def typicality_weighted_mean(frame_features: Features, num_neighbours: int) -> Features:
    """Pool a video's features as LemonFM-Vid does in the LEMON paper.

    A frame's weight is its typicality: the inverse of its mean cosine distance to its nearest frames in the video.
    """
    unit_features = normalize(frame_features)
    num_neighbours = min(num_neighbours, len(frame_features) - 1)
    # A frame finds itself too, at a distance of 0. Half a squared distance is a cosine distance.
    squared_distances, _ = faiss.knn(unit_features, unit_features, num_neighbours + 1)
    mean_distances = squared_distances.sum(axis=1) / 2 / max(num_neighbours, 1)
    typicality = 1 / mean_distances.clip(min=MIN_NEIGHBOUR_DISTANCE)
    return np.asarray(typicality @ frame_features / typicality.sum(), np.float32)


def _read_rows(chunk_files: Sequence[Path], rows: Rows) -> NDArray[Any]:
    """Read some rows of an array that is stored in chunks.

    No file stays mapped: NFS could not delete its folder, and a large benchmark has more than a process may open.
    """
    places = [divmod(row, CHUNK_SIZE) for row in rows]
    chunks = {chunk: np.load(chunk_files[chunk], mmap_mode="r") for chunk in {chunk for chunk, _ in places}}
    return np.stack([chunks[chunk][index] for chunk, index in places])


def _sample_video(video: Path, fps: float, size: int, readers: Sequence[Reader]) -> Iterator[RGBImage]:
    """Yield a video's frames at a rate, resized to squares."""
    try:
        frames = open_media(video, readers).sample(fps)
        for frame in frames:
            yield resize(frame.pixels, size, size)
    except UnusableFileError as error:
        raise LemonError(f"{error}; take it out of the folder to go on without it") from None
    notice_damage(video, frames.damage)
