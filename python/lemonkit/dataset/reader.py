"""Opens a curated data set for reading."""

import bisect
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from lemonkit._io.folders import private_folder
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import format_count
from lemonkit.dataset.integrity import verified_file
from lemonkit.dataset.manifest import Manifest, PendingWithdrawal, load_manifest, tables_version
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.packs import Packs, is_in_pack
from lemonkit.dataset.recordings import piece_starts, recordings_in
from lemonkit.dataset.results import EMBEDDINGS, LOCATION_COLUMNS, MASK, StepKind
from lemonkit.dataset.review import Review
from lemonkit.dataset.schema import FORMAT, MIN_ID_LENGTH, video_folder
from lemonkit.dataset.shards import FrameImages
from lemonkit.dataset.sources import has_sources, read_sources, read_sources_table, withdrawn_in_private_folder
from lemonkit.dataset.store import stored_videos
from lemonkit.dataset.tables import Tables
from lemonkit.errors import LemonError

if TYPE_CHECKING:
    from PIL import Image

    from lemonkit.dataset.torch_frames import TorchFrames

SUMMARY_THUMBNAILS = 12
THUMBNAIL_SIZE = (160, 120)


class Dataset:
    """A curated data set, with its tables, images and embeddings. `open_dataset` returns one.

    A *row* is the index of a frame in the table `frames`, and a *video number* is the index of a video in `videos`.

    Attributes:
        path: The data set's folder.
        fingerprint: A hash of the data set's content.
        recipe: The options and the components with which it was curated.
        review: The stored verdicts of its reviewers.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.fingerprint: str = manifest["fingerprint"]
        self.recipe: dict[str, Any] = manifest["recipe"]
        self.review = Review(path)
        self._manifest = manifest
        self._tables = Tables(path)
        self._packs = Packs(path, private_folder(path))

    def __repr__(self) -> str:
        return f"<lemonkit data set at {self.path}: {self._describe()}>"

    def _repr_html_(self) -> str:
        """Return the summary that a notebook shows: the counts, and selected frames. It has no name or path."""
        from lemonkit._io.pages import image_url, render_page

        selected = self.rows("selected")
        rows = selected[np.linspace(0, len(selected) - 1, min(len(selected), SUMMARY_THUMBNAILS)).astype(np.intp)]
        images = self.images(rows)
        thumbnails = []
        for index, (row, time) in enumerate(zip(rows, self.column("time").take(rows).to_pylist(), strict=True)):
            video = self.videos["video"][self.video_numbers[row]].as_py()
            moment = f"{video[:MIN_ID_LENGTH]}@{time:g}"
            thumbnails.append((moment, image_url(images[index], *THUMBNAIL_SIZE)))
        return render_page(__package__, "summary.html", description=self._describe(), thumbnails=thumbnails)

    @property
    def tables_version(self) -> list[Any]:
        """A JSON value that changes whenever the tables do."""
        return tables_version(self._manifest)

    @property
    def is_current(self) -> bool:
        """Whether the tables and shards follow all the verdicts that have been given."""
        return self.review.is_applied(self._manifest)

    @property
    def has_consent_column(self) -> bool:
        """Whether it was curated with a table that has a consent column. The values are only in the private folder."""
        return bool(self._manifest.get("has_consent_column"))

    # Tables.

    @cached_property
    def frames(self) -> pa.Table:
        """The table with one row for each sampled frame, ordered by video and time."""
        return self._tables.read("frames")

    @cached_property
    def videos(self) -> pa.Table:
        """The table with one row for each distinct, readable video."""
        return self._tables.read("videos")

    @cached_property
    def sources(self) -> pa.Table:
        """The table with one row for each input file. It names patients, so it comes from the private folder."""
        if not has_sources(self.path):
            raise LemonError(f"{self.path}: its sources are in {private_folder(self.path)}, which cannot be read")
        return read_sources_table(self.path)

    def column(self, name: str) -> pa.ChunkedArray:
        """Return one column of `frames`, without reading the others."""
        is_loaded = "frames" in vars(self)
        table = self.frames if is_loaded else self._tables.read("frames", [name])
        return table[name]

    def rows(self, column: str) -> NDArray[np.intp]:
        """Return the rows in which a column, "kept" or "selected", is true."""
        if column not in ("kept", "selected"):
            raise LemonError(
                f"rows are 'kept' or 'selected', not {column!r}; for others, filter `frames` by its reason"
            )
        return np.flatnonzero(self.column(column).to_numpy())

    @cached_property
    def video_numbers(self) -> NDArray[np.int32]:
        """The video number of each row."""
        # As a dictionary, the column holds each id once, and not once for each frame.
        column = self._tables.read("frames", ["video"], read_dictionary=["video"])["video"]
        chunks = []
        for chunk in column.chunks:
            numbers = pc.index_in(chunk.dictionary, self.videos["video"])
            chunks.append(numbers.take(chunk.indices))
        return np.asarray(pa.chunked_array(chunks, pa.int32()).to_numpy(), np.int32)

    def rows_of(self, video: int) -> range:
        """Return the rows of the video with that number."""
        # With a wider type, NumPy would convert the whole column on each call.
        start, stop = np.searchsorted(self.video_numbers, np.array([video, video + 1], np.int32))
        return range(start, stop)

    def find_video(self, prefix: str) -> int | None:
        """Return the number of the video whose id begins with these 8 or more characters, if there is one."""
        prefix = prefix.lower()
        first = bisect.bisect_left(self._video_ids, prefix)
        matches = [video for video in self._video_ids[first : first + 2] if video.startswith(prefix)]
        if len(prefix) < MIN_ID_LENGTH or not matches:
            return None
        if len(matches) > 1:
            raise LemonError(f"{self.path}: {prefix} may be {matches[0]} or {matches[1]}; give more of the video's id")
        return first

    @cached_property
    def _video_ids(self) -> list[str]:
        return list(self.videos["video"].to_pylist())

    @cached_property
    def recordings(self) -> list[dict[int, float]]:
        """The recordings that were split into files. Each maps its pieces' video numbers, in order, to start times."""
        rows = self.videos.select(["video", "recording", "piece", "duration"]).to_pylist()
        number_of = {row["video"]: number for number, row in enumerate(rows)}
        recordings = [[number_of[video] for video in pieces] for pieces in recordings_in(rows)]
        if not recordings:
            return []
        times = self.column("time").to_numpy()
        starts_by_recording = []
        for numbers in recordings:
            durations = [rows[number]["duration"] for number in numbers]
            starts = piece_starts(durations, [times[self.rows_of(number)] for number in numbers])
            starts_by_recording.append(dict(zip(numbers, starts, strict=True)))
        return starts_by_recording

    # Counts.

    def counts(self) -> dict[str, int]:
        """Count the videos, and the frames that each stage of curation left."""
        duplicate_of = self.column("duplicate_of")
        return {
            "videos": len(self.videos),
            "rejected_videos": len(self.videos) - self.videos["reason"].null_count,
            "sampled": len(duplicate_of),
            "kept": len(self.rows("kept")),
            "near_duplicates": len(duplicate_of) - duplicate_of.null_count,
            "selected": len(self.rows("selected")),
        }

    def counts_by_video(self) -> dict[str, dict[str, int]]:
        """Count, by video id, the frames that were "sampled", "kept" and "selected"."""
        counts = {
            "sampled": np.bincount(self.video_numbers, minlength=len(self.videos)),
            "kept": self._count_by_video("kept"),
            "selected": self._count_by_video("selected"),
        }
        return dict(zip(self.videos["video"].to_pylist(), pa.table(counts).to_pylist(), strict=True))

    def describe_files(self) -> str:
        """Say how many videos and how many still images it has, as in "2 videos and 300 images"."""
        images = self.videos["duration"].to_pylist().count(0)
        counts = {"video": len(self.videos) - images, "image": images}
        return " and ".join(format_count(count, noun) for noun, count in counts.items() if count) or "0 videos"

    def _describe(self) -> str:
        cases = format_count(len(self.videos["case"].unique()), "case")
        hours = (pc.sum(self.videos["duration"]).as_py() or 0) / 3600
        frames = "{sampled:,} frames sampled, {kept:,} kept, {selected:,} selected".format(**self.counts())
        return f"{self.describe_files()} in {cases}, {hours:,.1f} hours; {frames}"

    def _count_by_video(self, column: str) -> NDArray[np.intp]:
        return np.bincount(self.video_numbers[self.column(column).to_numpy()], minlength=len(self.videos))

    # Identity.

    def videos_with_kept_frames(self) -> list[str]:
        """Return the ids of the videos that have a kept frame."""
        return list(self.videos["video"].filter(self._count_by_video("kept") > 0).to_pylist())

    def known_videos(self) -> set[str]:
        """Return the ids of its videos, with those that have been withdrawn or set aside."""
        sources, _ = read_sources(self.path)
        videos = {source.video for source in sources if source.video}
        videos.update(self.videos["video"].to_pylist())
        return videos | stored_videos(self.path) | self.review.withdrawn_videos()

    def identities(self) -> list[str]:
        """Return keys that tell this data set from another with the same videos. One match shows that it is the same.

        They follow from its folder's inode, which survives a move; from its content, also as it was before each
        withdrawal; and from its private folder.
        """
        identities = [key_of("folder", self.path.stat().st_ino)]
        for fingerprint in self.fingerprint, *self._manifest.get("withdrawn_from", []):
            identities.append(key_of("content", fingerprint))
        if has_sources(self.path) and self._has_current_format:
            _, catalogue = read_sources(self.path)
            identities.append(catalogue.keyed_hash("data set")[:16])
        return identities

    # Images, masks and embeddings.

    @cached_property
    def shards(self) -> list[str]:
        """The path of each video's shard, the tar file of its kept frames."""
        return [f"{self.path}/{name or ''}" for name in self.videos["shard"].to_pylist()]

    def images(self, rows: ArrayLike | slice) -> FrameImages:
        """Return the images of kept frames, each read on demand.

        `rows` indexes as in NumPy: numbers, also negative ones, a boolean mask or a slice.
        """
        row_numbers = _row_numbers(rows, len(self.video_numbers))
        names = LOCATION_COLUMNS if self._has_current_format else ("offset", "length")
        locations = np.empty((len(row_numbers), 1 + len(names)), np.int64)
        locations[:, 0] = self.video_numbers[row_numbers]
        for index, name in enumerate(names, start=1):
            values = self.column(name).take(row_numbers)
            if values.null_count:
                raise ValueError("the images of rejected frames are not stored")
            locations[:, index] = values.to_numpy()
        return FrameImages(self.shards, locations)

    def to_torch(
        self,
        rows: str | ArrayLike | slice = "selected",
        size: int = 224,
        transform: "Callable[[Image.Image], Any] | None" = None,
    ) -> "TorchFrames":
        """Return frames as a PyTorch data set, which a default `DataLoader` batches.

        An item is a dictionary of `image`, `video`, `case`, `time` and `row`.

        Args:
            rows: "selected", "kept", or rows as `images` takes them.
            size: The side to which images are squashed. They are 3 x `size` x `size` floats from 0 to 1.
            transform: A function of the PIL image at its stored size, whose result takes the place of that tensor.
        """
        from lemonkit.dataset.torch_frames import TorchFrames

        numbers = self.rows(rows) if isinstance(rows, str) else _row_numbers(rows, len(self.video_numbers))
        times = self.column("time").to_numpy()[numbers]
        cases = self.videos["case"].to_pylist()
        video_numbers = self.video_numbers[numbers]
        return TorchFrames(self.images(numbers), numbers, times, video_numbers, self._video_ids, cases, size, transform)

    def mask(self, video: int, time: float | None = None) -> NDArray[np.bool_]:
        """Return a video's mask, which is true at the pixels that the mask filters left visible.

        With a `time`, it is the mask of the frame at that time. Without one, it is the union of the video's masks.
        """
        masks = self.masks(video)
        return masks.union if time is None else masks.at(time)

    def masks(self, video: int) -> VideoMasks:
        """Return a video's mask for each of its fields of view."""
        relative_path = self.videos["mask"][video].as_py()
        if is_in_pack(relative_path):
            return VideoMasks([self._packs.at(relative_path).still(self.videos["video"][video].as_py()).mask])
        if relative_path:
            path = self.path / relative_path
        else:  # format 1 does not name the file
            folder = video_folder(self.path, self.videos["video"][video].as_py())
            path = next(folder.glob(f"{StepKind.SCREENING}-*/{MASK}"))
        return VideoMasks.read(self._verified(path))

    def embeddings(self) -> NDArray[np.float16]:
        """Return one unit-length embedding for each row.

        Without the private folder, those of rejected frames are zeros.
        """
        sampled_videos = np.flatnonzero(self.videos["embeddings"].is_valid()).tolist()
        return np.concatenate([self.video_embeddings(video, with_rejected=True) for video in sampled_videos])

    def embeddings_at(self, rows: NDArray[np.intp]) -> NDArray[np.float16]:
        """Return the embeddings of one or more rows of kept frames. Only their videos' files are read."""
        order = np.argsort(rows, kind="stable")
        videos, starts = np.unique(self.video_numbers[rows[order]], return_index=True)
        parts = []
        for video, video_rows in zip(videos.tolist(), np.split(rows[order], starts[1:]), strict=True):
            parts.append(self.video_embeddings(video)[video_rows - self.rows_of(video).start])
        return np.concatenate(parts)[np.argsort(order)]

    def video_embeddings(self, video: int, *, with_rejected: bool = False) -> NDArray[np.float16]:
        """Return one embedding for each of a video's sampled frames, memory-mapped from its file.

        Those of rejected frames are zeros, unless they are asked for and the private folder has them.
        """
        relative_path = self.videos["embeddings"][video].as_py()
        if is_in_pack(relative_path):
            return self._packed_embedding(video, with_rejected)
        path = self.path / relative_path
        analysis = self.videos["analysis"][video].as_py()
        if with_rejected and analysis:
            private_path = private_folder(self.path) / analysis / EMBEDDINGS
            if os.access(private_path, os.R_OK):
                path = private_path
        embeddings: NDArray[np.float16] = np.load(self._verified(path), mmap_mode="r")
        return embeddings

    def _packed_embedding(self, video: int, with_rejected: bool) -> NDArray[np.float16]:
        still = self._packs.at(self.videos["embeddings"][video].as_py()).still(self.videos["video"][video].as_py())
        if still.embedding is not None and (with_rejected or still.result.kept.any()):
            return still.embedding
        return np.zeros((1, self._embedding_length), np.float16)

    @cached_property
    def _embedding_length(self) -> int:
        kept_videos = self.video_numbers[self.rows("kept")]
        return self.video_embeddings(int(kept_videos[0])).shape[1] if len(kept_videos) else 0

    @property
    def _has_current_format(self) -> bool:
        return bool(self._manifest["format"] == FORMAT)

    def _verified(self, file: Path) -> Path:
        """Return a step's file once its checksum holds. Formats 1 and 2 have none."""
        return verified_file(file) if self._has_current_format else file


def _row_numbers(rows: ArrayLike | slice, count: int) -> NDArray[np.intp]:
    """Turn a NumPy index into the numbers of the rows that it picks, out of `count`."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    index = np.asarray(rows)
    if not index.size:
        return np.zeros(0, np.intp)
    numbers: NDArray[np.intp] = np.arange(count)[index].reshape(-1)
    return numbers


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a curated data set, to read its tables, images and embeddings.

    Args:
        path: The folder that `curate` wrote.

    Raises:
        LemonError: If a review's verdicts are not yet applied, or the data set still holds a withdrawn video.
    """
    dataset = open_as_stored(Path(path))
    if not dataset.is_current:
        manifest = load_manifest(dataset.path)
        dataset.review.verify(manifest)
        pending = PendingWithdrawal.from_manifest(manifest)
        if pending:
            videos = " ".join(pending.videos)
            raise LemonError(f"{path}: a withdrawal is unfinished; run it again, or `lemon withdraw {path} {videos}`")
        raise LemonError(f"{path}: has verdicts that are not applied; run `lemon review --apply` on it")

    # A data set that was restored from a backup may be older than a withdrawal.
    still_held = withdrawn_in_private_folder(dataset.path) - dataset.review.withdrawn_videos()
    if still_held:
        raise LemonError(f"{path}: holds the withdrawn video {min(still_held)}; run `lemon curate -o {path}`")
    return dataset


def open_as_stored(folder: Path) -> Dataset:
    """Open a data set, even if it has verdicts that are not applied."""
    manifest = load_manifest(folder)
    if not manifest.get("fingerprint"):
        command = "`lemon review --apply` on it" if "settings" in manifest else "its command again"
        raise LemonError(f"{folder}: curation is unfinished; run {command}")
    return Dataset(folder, manifest)


def open_last_commit(folder: Path) -> Dataset | None:
    """Open a data set's last tables, even if a curation is unfinished. Returns None if it has none yet."""
    manifest = load_manifest(folder)
    has_tables = manifest.get("tables") or Tables(folder).exists("frames")
    if manifest.get("recipe") and has_tables:
        return Dataset(folder, manifest)
    return None
