"""lemon_core's deduplicate beside faiss's IVF range search, at equal recall.

Nine rows in ten are real embeddings, with the near-duplicates that they have. The tenth is planted.
"""

import time

import faiss
import numpy as np

import lemon_core as lc
from common import THREADS, print_header, print_row
from embeddings import patch_tokens

ROWS, THRESHOLD, CHECKED, CELLS = 1_000_000, 0.95, 5000, 4096
TIMED_SHARE = 20  # faiss answers each query by itself, so one block of rows in this many is timed


def planted(rng: np.random.Generator) -> np.ndarray:
    """A planted row is an earlier real one, turned to a similarity that is even between the threshold and 1."""
    x = patch_tokens(ROWS)
    rows = np.arange(9, ROWS, 10)
    originals = x[rng.integers(0, rows) // 10 * 10]
    side = x[rng.integers(ROWS, size=len(rows))] - x[rng.integers(ROWS, size=len(rows))] + 1e-6
    side -= originals * (side * originals).sum(axis=1, keepdims=True)
    similarity = rng.uniform(THRESHOLD, 1, (len(rows), 1))
    x[rows] = similarity * originals + np.sqrt(1 - similarity**2) * side / np.linalg.norm(side, axis=1, keepdims=True)
    return x


def has_earlier_kept_match(index: faiss.Index, x: np.ndarray, rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
    limits, _, found = index.range_search(x[rows], THRESHOLD)
    matches = np.split(found, limits[1:-1].astype(int))
    return np.array([kept[others[others < row]].any() for row, others in zip(rows, matches, strict=True)])


def main() -> None:
    rng = np.random.default_rng(0)
    x, sample = planted(rng), np.sort(rng.choice(ROWS, CHECKED, replace=False))
    faiss.omp_set_num_threads(THREADS)
    start = time.perf_counter()
    kept = np.isin(np.arange(ROWS), lc.deduplicate(x, THRESHOLD, THREADS))
    our_seconds = time.perf_counter() - start

    everything = faiss.IndexFlatIP(x.shape[1])
    everything.add(x)
    duplicates = has_earlier_kept_match(everything, x, sample, kept)
    our_recall, wrong = np.mean(~kept[sample[duplicates]]), np.sum(~kept[sample[~duplicates]])

    start = time.perf_counter()
    index = faiss.index_factory(x.shape[1], f"IVF{CELLS},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(x[rng.choice(ROWS, 40 * CELLS, replace=False)])
    index.add(x)
    building = time.perf_counter() - start
    for index.nprobe in 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64:
        if (recall := has_earlier_kept_match(index, x, sample[duplicates], kept).mean()) >= our_recall:
            break
    start = time.perf_counter()
    for block in range(0, ROWS, 1000 * TIMED_SHARE):
        index.range_search(x[block : block + 1000], THRESHOLD)
    peer_seconds = building + TIMED_SHARE * (time.perf_counter() - start)

    print(f"\n{ROWS:,} x {x.shape[1]}, threshold {THRESHOLD}, {THREADS} threads: {ROWS - kept.sum():,} rows dropped.")
    print(f"Brute force finds {duplicates.sum():,} duplicates among {CHECKED:,} rows; {wrong} others were dropped.")
    print_header("", "Seconds", "Recall", "Speed-up")
    print_row([f"faiss, {index.nprobe} of {CELLS:,} cells", f"{peer_seconds:.0f}", f"{recall:.2%}", ""])
    print_row(["lemon_core", f"{our_seconds:.0f}", f"{our_recall:.2%}", f"**{peer_seconds / our_seconds:.2f}x**"])

    print_header("Nearly equal synthetic rows", "Seconds", "Kept")
    for rows in 12_500, 25_000, 50_000, 500_000:
        parked = x[0] + rng.normal(0, 0.003, (rows, x.shape[1])).astype(np.float32)
        start = time.perf_counter()
        left = len(lc.deduplicate(parked, THRESHOLD, THREADS))
        print_row([f"{rows:,}", f"{time.perf_counter() - start:.2f}", left])


if __name__ == "__main__":
    main()
