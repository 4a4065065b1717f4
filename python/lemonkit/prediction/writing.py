"""Writes predictions as rows of a table, and as mask files."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from lemonkit._io.tables import escape_formula
from lemonkit.evaluation import SavedHead
from lemonkit.prediction.frames import HeadOutput, PredictedFrame
from lemonkit.prediction.overlay import COLOUR_OF_CLASS, predicted_classes

TABLE_FILE = "frames.csv"
OUT_OF_BODY_COLUMNS = ("outside", "inside_score")


def write_predictions(
    frames: Iterable[PredictedFrame],
    heads: Mapping[str, SavedHead],
    origin_columns: Sequence[str],
    folder: Path,
    out_of_body_columns: bool = False,
) -> Iterator[PredictedFrame]:
    """Write each frame's row and masks into a folder, and then yield the frame."""
    header = ["frame", *origin_columns]
    for name, head in heads.items():
        header += [name, *(f"{name}: {class_name}" for class_name in head.classes)]
        if head.segments:
            (folder / "masks" / name).mkdir(parents=True)
    if out_of_body_columns:
        header += OUT_OF_BODY_COLUMNS

    with (folder / TABLE_FILE).open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        table = csv.writer(file)
        table.writerow(map(escape_formula, header))
        for number, frame in enumerate(frames):
            cells: list[object] = [number, *frame.origin]
            for name, head in heads.items():
                if frame.is_outside:
                    cells += [""] * (1 + len(head.classes))
                    continue
                output = frame.outputs[name]
                if head.segments:
                    mask_file = f"masks/{name}/{number:06d}.png"
                    _save_mask(output, folder / mask_file)
                    cells += [mask_file, *_rounded(_area_fractions(output, len(head.classes)))]
                else:
                    class_names = [head.classes[index] for index in predicted_classes(head, output)]
                    cells += [";".join(class_names), *_rounded(output)]
            if out_of_body_columns:
                cells += [int(frame.is_outside), *_rounded([frame.inside_score])]
            table.writerow(map(escape_formula, cells))
            yield frame


def _area_fractions(mask: HeadOutput, class_count: int) -> HeadOutput:
    return np.bincount(mask.ravel().astype(np.intp), minlength=class_count) / mask.size


def _rounded(values: Iterable[float]) -> list[float]:
    return [round(float(value), 4) for value in values]


def _save_mask(mask: HeadOutput, path: Path) -> None:
    """Save a PNG whose values are the classes, with a palette that makes them visible."""
    image = Image.fromarray(mask)
    black = bytes(3)
    image.putpalette(black + COLOUR_OF_CLASS[1:].tobytes())
    image.save(path, compress_level=1)
