"""lemon_core's k-means beside faiss, on real embeddings. Both sides use all rows and assign them at the end."""

import time

import faiss

import lemon_core as lc
from common import THREADS, print_header, print_row
from embeddings import patch_tokens

ROWS, K, ITERATIONS = 130_000, 4096, 10


def main() -> None:
    x = patch_tokens(ROWS)
    faiss.omp_set_num_threads(THREADS)
    start = time.perf_counter()
    peer = faiss.Kmeans(x.shape[1], K, niter=ITERATIONS, max_points_per_centroid=ROWS, min_points_per_centroid=1)
    peer.train(x)
    peer_inertia = peer.assign(x)[0].mean()
    middle = time.perf_counter()
    ours = lc.kmeans(x, K, threads=THREADS, iterations=ITERATIONS)
    peer_seconds, our_seconds = middle - start, time.perf_counter() - middle

    print(f"\nk-means: {ROWS:,} x {x.shape[1]}, k = {K:,}, {ITERATIONS} iterations, {THREADS} threads.")
    print_header("", "Seconds", "Mean squared distance", "Speed-up")
    print_row(["faiss", f"{peer_seconds:.1f}", f"{peer_inertia:.4f}", ""])
    print_row(
        ["lemon_core", f"{our_seconds:.1f}", f"{ours.inertia / ROWS:.4f}", f"**{peer_seconds / our_seconds:.2f}x**"]
    )


if __name__ == "__main__":
    main()
