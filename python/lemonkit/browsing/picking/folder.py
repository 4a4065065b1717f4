"""Keeps a folder of picked frames: their images, and the table in which the user labels them."""

import csv
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from lemonkit._io.files import atomic, write_json
from lemonkit._io.folders import EXPORT_MANIFEST, check_output_folder, peek_manifest
from lemonkit._io.progress import format_count, notice
from lemonkit._io.tables import UNLABELLED, alphanumeric_key, posix_path, read_rows
from lemonkit.curation.export.images import ImageExporter, with_case_comment
from lemonkit.dataset import Dataset
from lemonkit.dataset.results import CurationReason
from lemonkit.dataset.shards import frame_name
from lemonkit.errors import LemonError

FORMAT = 1
KIND = "picks"
IMAGES_FOLDER = "images"
TABLE_FILE = "labels.csv"
HEADER = ["path", "label", "case", "video", "time"]


class _PickedVideo(BaseModel):
    """A video's case, and the time of each of its images, by name."""

    case: str
    times: dict[str, float] = {}


class _Manifest(BaseModel):
    """The folder's export.json. From its cases, a benchmark keeps patients apart even if a tool rewrites the images."""

    format: int = FORMAT
    kind: str = KIND
    videos: dict[str, _PickedVideo] = {}


class PickFolder:
    """The folder of `lemon pick`, whose lock the caller holds. Changing it keeps what the user has filled in."""

    def __init__(self, path: Path, dataset: Dataset, exporter: ImageExporter) -> None:
        self.table = path / TABLE_FILE
        self._path = path
        self._dataset = dataset
        self._exporter = exporter
        self._videos = dataset.videos.to_pylist()
        self._times = dataset.column("time").to_numpy()
        try:
            self._manifest = _Manifest.model_validate(peek_manifest(path / EXPORT_MANIFEST))
        except ValidationError:
            raise LemonError(f"{path / EXPORT_MANIFEST}: damaged; pick into a new folder") from None
        self._header, self._cells = self._read_table()

    @staticmethod
    def check(path: Path) -> None:
        """Refuse a folder that holds anything but earlier picks."""
        if peek_manifest(path / EXPORT_MANIFEST).get("kind") != KIND:
            check_output_folder(path, "is not empty, and not from `lemon pick`")

    def listed_rows(self) -> NDArray[np.intp]:
        """Return the data set's rows of the images that the table lists."""
        listed = set(map(self._name_in, self._cells))
        return np.array([row for name, row in self._rows_by_name().items() if name in listed], np.intp)

    def follow_dataset(self) -> None:
        """Remove the images that have since been withdrawn or rejected, with their labels, and apply new masks."""
        rows_by_name = self._rows_by_name()
        gone: set[str] = set()
        for video in self._dataset.review.withdrawn_videos() & self._manifest.videos.keys():
            gone.update(self._manifest.videos[video].times)
        is_kept = self._dataset.column("kept").to_numpy()
        not_kept = {name: row for name, row in rows_by_name.items() if not is_kept[row]}
        if not_kept:
            reasons = self._dataset.column("reason")
            gone.update(name for name, row in not_kept.items() if reasons[row].as_py() != CurationReason.DAMAGED)

        for name in gone:
            self._image(name).unlink(missing_ok=True)
        staying = [cells for cells in self._cells if self._name_in(cells) not in gone]
        if len(staying) < len(self._cells):
            count = format_count(len(self._cells) - len(staying), "image")
            notice(f"Removed {count} that the data set has since withdrawn or rejected, with the labels.")
            self._cells = staying
            self._write_table()
        is_allowed = self._exporter.subset.frames
        self._write_images(
            {row: name for name, row in rows_by_name.items() if is_allowed[row] and self._image(name).exists()}
        )

    def add(self, rows: NDArray[np.intp]) -> list[dict[str, object]]:
        """Write the images of some rows, and then list them in the table. Return what is listed."""
        names = {}
        frames: list[dict[str, object]] = []
        for row in rows.tolist():
            number = int(self._dataset.video_numbers[row])
            video, case = self._videos[number]["video"], self._videos[number]["case"]
            time = float(self._times[row])
            name = frame_name(video, row - self._dataset.rows_of(number).start)
            entry = self._manifest.videos.setdefault(video, _PickedVideo(case=case))
            if entry.times.setdefault(name, time) != time:
                raise LemonError(f"{self._path}: was picked at another sampling rate; pick into a new folder")
            names[row] = name
            frames.append({"video": video, "case": case, "time": round(time, 3), "path": f"{IMAGES_FOLDER}/{name}"})
        for video_row in self._videos:  # a table may have joined cases since
            if video_row["video"] in self._manifest.videos:
                self._manifest.videos[video_row["video"]].case = video_row["case"]

        write_json(self._path / EXPORT_MANIFEST, self._manifest.model_dump())
        self._write_images(names)
        for frame in frames:
            # An empty cell of `labels` would say that the frame shows none of the classes.
            values = frame | {"labels": UNLABELLED, "classes": UNLABELLED}
            self._cells.append([str(values.get(alphanumeric_key(heading), "")) for heading in self._header])
        self._write_table()
        return frames

    def _rows_by_name(self) -> dict[str, int]:
        """Return the row of each image that the data set still samples."""
        rows: dict[str, int] = {}
        for video, entry in self._manifest.videos.items():
            number = self._dataset.find_video(video)
            video_rows = range(0) if number is None else self._dataset.rows_of(number)
            row_at = dict(zip(self._times[video_rows].tolist(), video_rows, strict=True))
            rows |= {name: row_at[time] for name, time in entry.times.items() if time in row_at}
        return rows

    def _write_images(self, name_of_row: Mapping[int, str]) -> None:
        """Write the images that are missing or differ."""
        rows = np.array(sorted(name_of_row), np.intp)
        numbers = self._dataset.video_numbers[rows]
        for number in np.unique(numbers).tolist():
            video_rows = rows[numbers == number]
            jpegs = self._exporter.jpegs(number, self._videos[number], video_rows)
            for row, jpeg in zip(video_rows.tolist(), jpegs, strict=True):
                image = self._image(name_of_row[row])
                content = with_case_comment(jpeg, self._videos[number]["case"])
                if not image.exists() or image.read_bytes() != content:
                    with atomic(image) as partial:
                        partial.write_bytes(content)

    def _image(self, name: str) -> Path:
        return self._path / IMAGES_FOLDER / Path(name).name  # an edited manifest must not lead out of the folder

    def _name_in(self, cells: list[str]) -> str:
        path_column = list(map(alphanumeric_key, self._header)).index("path")
        return PurePosixPath(posix_path(cells[path_column])).name

    def _read_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the table's header and its other rows."""
        if not self.table.exists():
            return HEADER, []

        def is_header(cells: list[str]) -> bool:
            return len(cells) > 1 and "path" in map(alphanumeric_key, cells)

        header, *rows = [cells for _, cells in read_rows(self.table, is_header, "header row with a `path` column")]
        return header, rows

    def _write_table(self) -> None:
        rows = [self._header, *self._cells]
        # With a byte order mark, Excel reads the user's accents as they were.
        encoding = "utf-8" if all(cell.isascii() for row in rows for cell in row) else "utf-8-sig"
        with atomic(self.table) as partial, partial.open("w", newline="", encoding=encoding) as file:
            csv.writer(file).writerows(rows)
