"""How evenly a 5% sample covers synthetic modes of very different sizes."""

import numpy as np
from scipy.stats import entropy

import lemon_core as lc
from common import print_header, print_row

MODES, LARGEST, SMALLEST, LEVELS, SEEDS = 200, 20_000, 19, [3000, 900, 300], 5
METHODS = {
    "Flat k-means, 300 clusters": {"levels": LEVELS[-1:], "resamplings": 0},
    "Hierarchy": {"levels": LEVELS, "resamplings": 0},
    "Hierarchy with resampling (the default)": {"levels": LEVELS},
    "The same, first level in two steps": {"levels": LEVELS, "two_step": True},
}


def planted(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows in 16 dimensions, and each one's mode. Sizes follow Zipf's law."""
    rng = np.random.default_rng(seed)
    sizes = LARGEST / np.arange(1, MODES + 1) ** (np.log(LARGEST / SMALLEST) / np.log(MODES))
    modes = np.repeat(np.arange(MODES), sizes.round().astype(int))
    return rng.normal(size=(MODES, 16))[modes] + rng.normal(0, 0.5, (len(modes), 16)), modes


def balance(seed: int, **settings: object) -> tuple[float, float]:
    """The share of the modes in the sample, and of the entropy gap from a random to an even sample that it closes."""
    x, modes = planted(seed)
    n, rng = len(x) // 20, np.random.default_rng(seed)
    counts = np.bincount(modes[lc.hierarchical_kmeans(x, seed=seed, **settings).sample(n, seed)], minlength=MODES)
    random = entropy(np.bincount(rng.choice(modes, n, replace=False)))
    return np.mean(counts > 0), (entropy(counts) - random) / (np.log(MODES) - random)


def main() -> None:
    print(f"\nBalance on synthetic modes: the mean (and the worst) of {SEEDS} seeds.")
    print_header("Method", "Modes covered", "Entropy gap closed")
    for name, settings in METHODS.items():
        results = np.array([balance(seed, **settings) for seed in range(SEEDS)])
        print_row([name, *(f"{column.mean():.1%} ({column.min():.1%})" for column in results.T)])


if __name__ == "__main__":
    main()
