"""lemon_core's k-means at its defaults, beside ten iterations of SuperKMeans (flat) and faiss, on real embeddings."""

import argparse

import clusterers
from clusterers import measure
from common import THREADS, print_header, print_row
from embeddings import patch_tokens

# Rows, columns and clusters.
CASES = {
    "main": (130_000, 384, 4096),
    "768": (130_000, 768, 4096),
    "1536": (130_000, 1536, 4096),
    "small-k": (130_000, 384, 64),
    "million": (1_000_000, 384, 45_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[case for case in CASES if case != "million"])
    parser.add_argument("--no-faiss", action="store_true", help="it takes an hour on a million rows")
    options = parser.parse_args()
    print(f"\nk-means on {THREADS} threads: seconds (mean squared distance).")
    names = ["SuperKMeans"] if options.no_faiss else ["SuperKMeans", "faiss"]
    print_header("Rows", "d", "k", "lemon_core", *names, *(f"To {name}" for name in names))
    for rows, columns, k in map(CASES.get, options.cases):
        x = patch_tokens(rows, columns)
        ours = measure(clusterers.lemon, x, k)
        peers = [measure(clusterers.superkmeans, x, k)]
        peers += [] if options.no_faiss else [measure(clusterers.faiss, x, k)]
        results = [f"{result.seconds:.2f} ({result.inertia:.4f})" for result in (ours, *peers)]
        print_row([f"{rows:,}", columns, f"{k:,}", *results, *(f"**{p.seconds / ours.seconds:.2f}x**" for p in peers)])


if __name__ == "__main__":
    main()
