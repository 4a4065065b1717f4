"""Times `lemon search` on a SYNTHETIC data set of up to 10 million frames, and measures what its index misses.

    python benchmarks/search.py DATASET [FRAMES...]

DATASET is a curated data set of real footage. Each synthetic video is an hour long, and its embeddings wander between
real ones, each moved by an offset that stands for its patient. No images are stored.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import lemonkit
from common import print_header, print_row
from lemonkit._io.hashing import key_of, write_checksums
from lemonkit.dataset import Dataset, DatasetWriter, load_manifest
from lemonkit.dataset.schema import SEARCH_INDEX_FOLDER
from lemonkit.dataset.search_index import SearchIndex
from usage import LEMON, measure_lemon

FRAMES_PER_VIDEO = 3600
SECONDS_PER_SCENE = 10
TIMED_QUERIES = 5
CHECKED_QUERIES = 50
NEIGHBOURS = 100


def synthetic_embeddings(real: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float16]:
    """Return one video's embeddings."""

    def differences(count: int) -> NDArray[np.float32]:
        return real[rng.integers(len(real), size=count)] - real[rng.integers(len(real), size=count)]

    scenes = real[rng.integers(len(real), size=FRAMES_PER_VIDEO // SECONDS_PER_SCENE)].repeat(SECONDS_PER_SCENE, axis=0)
    embeddings = scenes + 0.5 * differences(1) + 0.25 * differences(FRAMES_PER_VIDEO)
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float16)


def synthesise_dataset(real: Dataset, path: Path, frame_count: int) -> list[str]:
    """Write the tables and embeddings of a data set, and return its videos' ids."""
    rng = np.random.default_rng(0)
    real_embeddings = real.embeddings_at(real.rows("kept")).astype(np.float32)
    ids = sorted(key_of(number) for number in range(-(-frame_count // FRAMES_PER_VIDEO)))
    writer = DatasetWriter(path)
    videos = []
    for video in ids:
        file = path / "videos" / video / "frames/embeddings.npy"
        file.parent.mkdir(parents=True)
        np.save(file, synthetic_embeddings(real_embeddings, rng))
        write_checksums(file.parent)
        videos.append({"video": video, "case": video, "embeddings": str(file.relative_to(path))})
    frames = {
        "video": pa.array(ids).take(np.arange(len(ids)).repeat(FRAMES_PER_VIDEO)),
        "time": np.tile(np.arange(FRAMES_PER_VIDEO, dtype=np.float64), len(ids)),
        "kept": np.ones(len(ids) * FRAMES_PER_VIDEO, bool),
    }
    settings = load_manifest(real.path)["settings"]
    writer.commit(videos, frames, fingerprint="synthetic", recipe=real.recipe, settings=settings)
    return ids


def median_seconds(dataset: Path, queries: list[str]) -> float:
    """Return the median time of the whole command."""
    seconds = []
    for query in queries:
        start = time.perf_counter()
        subprocess.run([*LEMON, "search", dataset, "--like", query], check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def all_similarities(dataset: Dataset, queries: NDArray[np.float32]) -> NDArray[np.float32]:
    """Compare queries with every stored embedding. Return a row for each query."""
    parts = [dataset.video_embeddings(video).astype(np.float32) @ queries.T for video in range(len(dataset.videos))]
    return np.concatenate(parts).T


def recall_and_scan_seconds(dataset: Dataset) -> tuple[float, float]:
    """Return the fraction of the true neighbours that the index finds, and the time of one search without it."""
    videos = range(min(CHECKED_QUERIES, len(dataset.videos)))
    queries = np.array([dataset.video_embeddings(video)[100] for video in videos], np.float32)
    start = time.perf_counter()
    all_similarities(dataset, queries[:1])
    seconds = time.perf_counter() - start
    index = SearchIndex.of(dataset)
    recalls = []
    for query, similarities in zip(queries, all_similarities(dataset, queries), strict=True):
        found, _ = index.nearest(query, NEIGHBOURS)
        recalls.append(np.isin(np.argpartition(-similarities, NEIGHBOURS)[:NEIGHBOURS], found).mean())
    return float(np.mean(recalls)), seconds


def measure_size(real: Dataset, folder: Path, frame_count: int) -> None:
    """Print the row for a data set of this many frames."""
    path = folder / "dataset"
    ids = synthesise_dataset(real, path, frame_count)
    moments = [f"{video}@100" for video in ids[:TIMED_QUERIES]]
    build = measure_lemon(["search", path, "--like", moments[0]], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    index_bytes = sum(file.stat().st_size for file in (path / SEARCH_INDEX_FOLDER).iterdir())
    image = folder / "query.jpg"
    image.write_bytes(real.images(real.rows("kept")).jpeg(0))

    cells = [f"{len(ids) * FRAMES_PER_VIDEO:,}", f"{build.seconds:.0f} s, {build.peak_bytes / 1e9:.1f} GB"]
    cells += [f"{index_bytes / 1e9:.2f} GB", f"{median_seconds(path, moments):.2f} s"]
    cells.append(f"{median_seconds(path, [str(image)]):.1f} s")
    lemonkit.search(path, moments[0])
    start = time.perf_counter()
    lemonkit.search(path, moments[1])
    cells.append(f"{time.perf_counter() - start:.2f} s")
    recall, scan_seconds = recall_and_scan_seconds(lemonkit.open_dataset(path))
    print_row([*cells, f"{scan_seconds:.1f} s", f"{recall:.0%}"])


def main() -> None:
    """Print a row for each number of frames."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("frames", nargs="*", type=int, default=[100_000, 10_000_000])
    arguments = parser.parse_args()
    real = lemonkit.open_dataset(arguments.dataset)
    print_header("Frames", "First search", "Index", "By a moment", "By an image", "In Python", "NumPy", "Recall")
    for frame_count in arguments.frames:
        with tempfile.TemporaryDirectory() as scratch:
            measure_size(real, Path(scratch), frame_count)


if __name__ == "__main__":
    main()
