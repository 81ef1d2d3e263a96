"""`riskcert fit` on tables, beside gradient boosting with a 70/30 split and a binomial interval.

Usage: python benchmarks/tables.py DATA_FOLDER [--parts suite others times million] [--seeds N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from forests import PUBLISHED
from scipy.stats import beta, gmean
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from riskcert.tables.certify import certify_table
from riskcert.tables.labelled import LabelledTable
from riskcert.tables.source import TableFile

SUITE = (
    *("adult", "german_credit", "letter", "magic04", "mushroom", "pendigits"),
    *("satimage", "segment", "spambase", "splice", "wine_quality"),
)
DELTA = 0.05


def baseline(table: pd.DataFrame, seed: int) -> float:
    x = table.drop(columns="label")
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    x, x_test, y, y_test = train_test_split(x, table["label"], test_size=0.3, random_state=seed)
    errors = int(
        (HistGradientBoostingClassifier(random_state=seed).fit(x, y).predict(x_test) != y_test).sum()
    )
    return float(beta.ppf(1 - DELTA, errors + 1, len(y_test) - errors))


def compare(files: dict[str, Path], seeds: int) -> None:
    print(f"Mean bounds over {seeds} seed(s) at delta {DELTA}, and their ratios to the baseline's")
    print(f"{'set':<16}{'baseline':>9}{'shipped':>9}{'ratio':>7}{'ensemble':>9}  ratio /forests  claims")
    ratios, above = [], []
    for name, file in files.items():
        table = LabelledTable.read(TableFile(file), "label")
        certificates = [certify_table(table, delta=DELTA, seed=seed).certificate for seed in range(seeds)]
        base = np.mean([baseline(pd.read_csv(file), seed) for seed in range(seeds)])
        shipped, ensemble = np.mean([(c.bound, c.claim("ensemble").bound) for c in certificates], axis=0)
        ratios.append((shipped / base, ensemble / base))
        above += [name] * bool(shipped > base + max(0.2 * base, 0.001))
        published = f"{shipped / PUBLISHED[name]:.2f}" if name in PUBLISHED else ""
        print(
            f"{name:<16}{base:>9.4f}{shipped:>9.4f}{shipped / base:>7.2f}"
            f"{ensemble:>9.4f}{ensemble / base:>7.2f}"
            f"{published:>9}  {' '.join(c.claims[0].predictor for c in certificates)}",
            flush=True,
        )
    print(
        "Geometric means: shipped {:.3f} (target 1.0), ensemble {:.3f} (target 1.15)".format(*gmean(ratios))
    )
    print(f"More than 20% and 0.001 above the baseline: {', '.join(above) or 'none'}")
    print("/forests divides by the published majority-vote bound (target 0.5)\n")


def other_tables(data: Path, scratch: Path) -> dict[str, Path]:
    """Tables outside the suite, to show that the defaults carry over."""
    saved, rng = data / "as_saved", np.random.default_rng(0)
    cancer = pd.read_csv(saved / "breast_cancer_with_id.csv").drop(columns="id")
    bank = pd.read_csv(saved / "bank_semicolons.csv", sep=";").sample(12_000, random_state=0)
    concrete = pd.read_csv(saved / "concrete_regression.csv")
    grid = rng.random((4_000, 8))
    pairs = {
        "bank": (bank.drop(columns="y"), bank["y"]),
        "breast_cancer": (cancer.drop(columns="diagnosis"), cancer["diagnosis"]),
        "concrete_above": (concrete.drop(columns="strength"), concrete["strength"] > 35),
        "digits": datasets.load_digits(return_X_y=True),
        "noisy_columns": datasets.make_classification(
            3_000, 100, n_informative=6, flip_y=0.05, random_state=0
        ),
        "skewed": datasets.make_classification(8_000, 20, n_informative=8, weights=[0.97], random_state=0),
        "boxes": (grid, (grid[:, :4] > [0.3, 0.6, 0.5, 0.2]).sum(axis=1) > 2),
    }
    return {name: write(scratch / f"{name}.csv", *pair) for name, pair in pairs.items()}


def write(path: Path, x: np.ndarray | pd.DataFrame, y: np.ndarray | pd.Series) -> Path:
    table = x if isinstance(x, pd.DataFrame) else pd.DataFrame(x).add_prefix("x")
    table.assign(label=y).to_csv(path, index=False, float_format="%.6g")
    return path


def time_command(name: str, file: Path, scratch: Path, target: str) -> None:
    command = [sys.executable, "-m", "riskcert", "fit", file, "--target", "label", "--out", scratch / name]
    start = time.perf_counter()
    with subprocess.Popen([*command, "--seed", "0", "--json"], stdout=subprocess.PIPE) as process:
        bound = json.load(process.stdout)["claims"][0]["bound"]
        usage = os.wait4(process.pid, 0)[2]
    print(
        f"{name:<16}{time.perf_counter() - start:6.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"{usage.ru_maxrss / 2**20:.2f} GiB, bound {bound:.4f}; target {target}",
        flush=True,
    )


def time_suite(files: dict[str, Path], scratch: Path) -> None:
    for name in ("spambase", "wine_quality", "satimage", "letter"):
        table = pd.read_csv(files[name]).sample(frac=1, random_state=0).head(5_000)
        table.to_csv(scratch / "head.csv", index=False)
        time_command(f"{name}-{len(table)}", scratch / "head.csv", scratch, "20 s")
    time_command("adult", files["adult"], scratch, "60 s")


def time_million(scratch: Path) -> None:
    x, y = datasets.make_classification(10**6, 30, n_informative=12, n_clusters_per_class=4, random_state=0)
    file = write(scratch / "million.csv", x, y)
    del x, y  # the child's peak memory starts from ours
    time_command("million-by-30", file, scratch, "600 s and 4 GiB")


def main() -> None:
    parts = ["suite", "others", "times", "million"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SUITE, default=SUITE, help="these sets of the suite")
    options = parser.parse_args()
    files = {name: options.data / "tables" / f"{name}.csv.gz" for name in SUITE}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "times" in options.parts:
            time_suite(files, scratch)
        if "million" in options.parts:
            time_million(scratch)
        if "suite" in options.parts:
            compare({name: files[name] for name in options.only}, options.seeds)
        if "others" in options.parts:
            compare(other_tables(options.data, scratch), options.seeds)


if __name__ == "__main__":
    main()
