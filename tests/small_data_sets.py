"""Data sets of a few synthetic clips, with a tiny embedder and no masking, which take a second to curate."""

import shutil

import lemonkit
from clips import numbered
from commands import as_options
from lemonkit._io.folders import private_folder
from lemonkit._io.hashing import content_key

SETTINGS = {"curate.embedder": "random:test_vit", "curate.filters": ["blank"], "curate.fps": 5}
LIGHT = list(as_options(SETTINGS))  # the same settings, for the command line
FRAMES = 6  # sampled from each clip


def clips(folder, *names):
    """Write a different clip under each name, and return their ids."""
    ids = []
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        ids.append(content_key(numbered(folder / name, count=30, first=40 * number)))
    return ids


def cut_into_pieces(folder, pattern, count=3, first=0):
    """Write one recording as clips whose names have the numbers from 1 on, and return their ids."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / pattern.format(number + 1) for number in range(count)]
    return [content_key(numbered(path, count=30, first=first + 30 * number)) for number, path in enumerate(paths)]


def curate(inputs, output, changes=(), **options):
    """Curate with the light settings and these changes to them."""
    return lemonkit.curate(inputs, output, lemonkit.load_recipe(settings=SETTINGS | dict(changes)), **options)


def lose_private_folder(dataset):
    """Delete a data set's private folder, as if only the data set had been copied."""
    shutil.rmtree(private_folder(dataset))


def jpegs(path):
    """Return the kept frames' JPEGs, by video and time."""
    dataset = lemonkit.open_dataset(path)
    rows = dataset.rows("kept")
    frames = dataset.frames.take(rows).to_pylist()
    images = dataset.images(rows)
    return {(frame["video"], frame["time"]): images.jpeg(index) for index, frame in enumerate(frames)}


def cases(path):
    """Return the sets of videos that are one case."""
    groups = {}
    for row in lemonkit.open_dataset(path).videos.to_pylist():
        groups.setdefault(row["case"], set()).add(row["video"])
    return set(map(frozenset, groups.values()))
