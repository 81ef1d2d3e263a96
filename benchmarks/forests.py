"""Forests of 100 trees beside the published majority-vote bounds, and the time to certify 500 trees.

Usage: python benchmarks/forests.py DATA_FOLDER
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import riskcert

# Wu et al. 2021: the better of the optimised first-order and tandem bounds.
PUBLISHED = {
    "adult": 0.4388,
    "letter": 0.3858,
    "mushroom": 0.0068,
    "pendigits": 0.1420,
    "satimage": 0.3762,
    "splice": 0.3245,
}
RULES = ("committee", "first-order", "tandem", "plurality")


def read(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(folder / "tables" / f"{name}.csv.gz")
    labels = table.pop("label").to_numpy()
    return pd.get_dummies(table).to_numpy(np.float32), labels


def compare(folder: Path, seed: int, max_samples: float | None) -> None:
    """A fifth of the rows is kept out, to show what each vote really does."""
    print(f"Bound (test error) of each vote: {max_samples=}, one-hot, 80% of the rows, delta 0.05")
    print(f"{'set':<10}{'published':>10}{'ratio':>7}{'voters':>7}", *(f"{r:>16}" for r in RULES), "  sklearn")
    for name, published in PUBLISHED.items():
        x, y = read(folder, name)
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
        forest = RandomForestClassifier(100, max_samples=max_samples, random_state=seed)
        forest.fit(x[train], y[train])
        result = riskcert.certify_forest(forest, (x[train], y[train]))
        cells = [
            f" {result.bounds[r]:.4f} ({np.mean(result.predict(x[test], r) != y[test]):.4f})" for r in RULES
        ]
        voters = np.count_nonzero(result.weights)
        start = f"{name:<10}{published:>10.4f}{result.bound / published:>7.2f}{voters:>7}"
        print(start, *cells, f" ({1 - forest.score(x[test], y[test]):.4f})", flush=True)


def time_adult(folder: Path, seed: int) -> None:
    x, y = read(folder, "adult")
    start = time.process_time()
    forest = RandomForestClassifier(500, random_state=seed).fit(x, y)
    fitted = time.process_time()
    bound = riskcert.certify_forest(forest, (x, y)).bound
    fit, certify = fitted - start, time.process_time() - fitted
    print(f"adult, 500 trees, bound {bound:.4f}")
    print(f"CPU seconds: fit {fit:.1f}, certify {certify:.1f}, ratio {certify / fit:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for share in (None, 0.3):
        compare(arguments.data, arguments.seed, share)
        print()
    time_adult(arguments.data, arguments.seed)
