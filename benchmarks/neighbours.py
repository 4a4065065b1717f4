"""LemonFM's neighbour search on a million frames. They are synthetic: random walks among real embeddings.

python benchmarks/neighbours.py DATASET
"""

import resource
import sys
import time
from functools import partial

import numpy as np
from sklearn.preprocessing import normalize

import lemonkit
from common import print_header, print_row
from lemonkit.builtin.augmentations.neighbours import POOL, nearest_in_other_cases
from lemonkit.plugins.training import KeptVideo

VIDEOS, FRAMES, ANCHORS, CHECKED = 500, 2000, 20_000, 200


def walk(real: np.ndarray, seed: int) -> np.ndarray:
    """A stretch of the real frames, moved by differences between adjacent ones."""
    rng, steps = np.random.default_rng(seed), np.diff(real, axis=0)
    places = (rng.integers(len(real)) + np.arange(FRAMES) // 8) % len(real)
    moved = real[places] + steps[rng.integers(len(steps), size=FRAMES)] + steps[rng.integers(len(steps), size=3)].sum(0)
    return normalize(moved).astype(np.float16).astype(np.float32)


def main(dataset: str) -> None:
    real, times = lemonkit.open_dataset(dataset).embeddings().astype(np.float32), np.arange(FRAMES, dtype=np.float64)
    videos = [KeptVideo(n * FRAMES, times, str(n), ["one"], partial(walk, real, n)) for n in range(VIDEOS)]
    anchors = np.arange(0, VIDEOS * FRAMES, VIDEOS * FRAMES // ANCHORS)
    start = time.perf_counter()
    found, _ = nearest_in_other_cases(videos, anchors)
    seconds, memory = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    rows = np.arange(0, ANCHORS, ANCHORS // CHECKED)
    queries = np.array([walk(real, frame // FRAMES)[frame % FRAMES] for frame in anchors[rows]])
    similarities = np.hstack([queries @ video.embeddings().T for video in videos])
    similarities[anchors[rows, None] // FRAMES == np.arange(VIDEOS * FRAMES) // FRAMES] = -1
    exact = np.argpartition(-similarities, POOL, axis=1)[:, :POOL]
    recall = (found[rows, :, None] == exact[:, None]).any(axis=1).mean()
    print_header("Frames", "Anchors", "Seconds", "Peak memory, GB", "Recall of four")
    print_row([f"{VIDEOS * FRAMES:,}", f"{ANCHORS:,}", f"{seconds:.0f}", f"{memory:.1f}", f"{recall:.1%}"])


if __name__ == "__main__":
    main(sys.argv[1])
