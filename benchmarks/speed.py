"""The cost of sampling, training and starting up, each as a ratio to a baseline from the same run.

The data folder holds mnist.npz and tables/sms_spam.csv.gz. The `minilm` part downloads its model.
"""

import argparse
import functools
import math
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
import pandas as pd
import torch
from speed_baselines import baselines, device_of, forward_pass, sample_for, seconds
from torch import nn

import riskcert
from riskcert.neural.fast.kernels import ONEDNN_PRODUCTS
from riskcert.neural.network import call
from riskcert.neural.rows import Rows

DRAWS, SLACK, DELTA = 50_000, 0.002, 0.005
TOKENS = 32


class Line(NamedTuple):
    work: str
    figure: str
    target: str
    met: bool
    detail: str = ""


def at_most(work: str, ours: float, plain: float, most: float) -> Line:
    return Line(
        work, f"{ours / plain:.2f}×", f"≤ {most}×", ours <= most * plain, f"{ours:.2f} s, {plain:.2f} s"
    )


@functools.cache
def mnist(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(folder / "mnist.npz") as arrays:
        return torch.tensor(arrays["x_train"])[:, None] / 255, torch.tensor(arrays["y_train"]).long()


def train(model: nn.Module, x: torch.Tensor, y: torch.Tensor, batch: int = 64) -> nn.Module:
    """One epoch. The draws that a slack needs depend on the error, so the models have to work."""
    optimiser = torch.optim.Adam(model.train().parameters())
    x, y = x.to(device_of(model)), y.to(device_of(model))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, math.ceil(len(x) / batch))
    for rows in torch.randperm(len(x)).split(batch):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def trained(name: str, folder: Path, rows: int, device: torch.device) -> nn.Module:
    return train(getattr(models, name)().to(device), *(values[:rows] for values in mnist(folder)))


def against_forward(name: str, model: nn.Module, data: tuple, each: bool, most: float, plain: float) -> Line:
    scales = {key: 0.005 + 0.005 * torch.rand_like(value) for key, value in model.named_parameters()}
    posterior = riskcert.Gaussian(model, scales if each else 0.01)
    ours = seconds(
        lambda: riskcert.gibbs_error(posterior, data, draws=DRAWS, device=device_of(model)),
        3 if plain < 5 else 1,
    )
    return at_most(f"{name}, {DRAWS:,} draws, a scale per {'weight' if each else 'layer'}", ours, plain, most)


def against_baselines(name: str, model: nn.Module, data: tuple, scale: float, least: int) -> Line:
    posterior = riskcert.Gaussian(model, scale)
    started = time.perf_counter()
    result = riskcert.gibbs_error(posterior, data, tolerance=SLACK, delta=DELTA, device=device_of(model))
    ours, error = time.perf_counter() - started, result.mean
    how = f"{result.draws:,} {result.step.rule}, slack {result.upper - error:.4f}"
    method, theirs = min(
        baselines(model, Rows.of(data), scale, error, SLACK, DELTA).items(), key=lambda m: m[1]
    )
    detail = f"{ours:.1f} s ({how}, error {error:.3f}), {theirs:,.0f} s ({method})"
    return Line(
        f"{name}, to a slack of {SLACK}",
        f"{theirs / ours:.0f}× faster",
        f"≥ {least}×",
        theirs >= least * ours,
        detail,
    )


def mlp(folder: Path, device: torch.device) -> Iterator[Line]:
    model, data = trained("mlp", folder, 30_000, device), mnist(folder)
    plain = min(forward_pass(model, Rows.of(data), DRAWS, sample_for(model, 8192)) for _ in range(3))
    yield against_forward("MLP", model, data, False, 1.6, plain)
    yield against_forward("MLP", model, data, True, 2.2, plain)
    yield against_baselines("MLP", model, data, 0.01, 200)


def cnn(folder: Path, device: torch.device) -> Iterator[Line]:
    model, data = trained("cnn", folder, 10_000, device), mnist(folder)
    plain = forward_pass(model, Rows.of(data), DRAWS, sample_for(model, 1024))
    yield against_forward("CNN", model, data, True, 2.2, plain)
    yield against_baselines("CNN", model, data, 0.005, 20)


def resnet(folder: Path, device: torch.device) -> Iterator[Line]:
    yield against_baselines("ResNet-18", trained("resnet18", folder, 8000, device), mnist(folder), 0.002, 20)


def minilm(folder: Path, device: torch.device) -> Iterator[Line]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name, table = "sentence-transformers/all-MiniLM-L6-v2", pd.read_csv(folder / "tables/sms_spam.csv.gz")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    x = dict(
        tokenizer(list(table.text), padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")
    )
    y = torch.tensor((table.label == "spam").to_numpy()).long()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).train()
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    for rows in torch.randperm(len(y))[:640].split(16):
        optimiser.zero_grad()
        nn.functional.cross_entropy(call(model, {k: v[rows] for k, v in x.items()}), y[rows]).backward()
        optimiser.step()
    yield against_baselines(
        f"MiniLM, all weights, {TOKENS} tokens", model.eval().to(device), (x, y), 0.002, 20
    )


def training(folder: Path, device: torch.device) -> Iterator[Line]:
    data, prior = mnist(folder), riskcert.Gaussian(models.mlp(), 0.03)
    plain = seconds(lambda: train(models.mlp().to(device), *data, batch=250))
    yield at_most(
        "MLP, fit(epochs=1)", seconds(lambda: riskcert.fit(prior, data, epochs=1, device=device)), plain, 3
    )


def startup(folder: Path, device: torch.device) -> Iterator[Line]:
    prior, data = riskcert.Gaussian(nn.Linear(4, 2), 0.1), (torch.randn(100, 4), torch.randint(2, (100,)))
    with tempfile.TemporaryDirectory() as scratch:
        certificate = f"{scratch}/certificate.json"
        riskcert.certify(prior, prior, data, draws=1000).save(certificate)
        commands = {
            "import riskcert": ["-c", "import riskcert"],
            "--help": ["-m", "riskcert", "--help"],
            "A calculator": ["-m", "riskcert", "plan", "draws", "--error", "0.02", "--slack", "0.001"],
            "Verifying a lone certificate": ["-m", "riskcert", "verify", certificate],
        }
        for work, arguments in commands.items():
            run = functools.partial(
                subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
            )
            taken = seconds(run, 3)
            yield Line(work, f"{taken:.2f} s", "< 1 s", taken < 1)


def measured_alone(device: torch.device, rows: int, draws: int) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB, beside the data, of a fresh process."""
    problem = riskcert.Gaussian(models.mlp(), 0.01), (torch.rand(rows, 1, 28, 28), torch.randint(10, (rows,)))
    run = functools.partial(riskcert.gibbs_error, *problem, draws=draws, device=device)
    taken = seconds(run)
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - problem[1][0].nbytes / 2**20


def scaling(folder: Path, device: torch.device) -> Iterator[Line]:
    # Forked from a small server, since a spawned process starts from its parent's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        base, *larger = pool.map(
            functools.partial(measured_alone, device), [20_000, 200_000, 20_000], [50_000, 50_000, 500_000]
        )
    for what, (taken, memory) in zip(["rows", "draws"], larger, strict=True):
        yield at_most(f"MLP, 10× the {what}: time", taken, base[0], 11)
        detail = f"{memory:.0f} MiB, {base[1]:.0f} MiB"
        yield Line(
            f"MLP, 10× the {what}: memory",
            f"{memory / base[1]:.2f}×",
            "≤ 1.1×",
            memory <= 1.1 * base[1],
            detail,
        )


PARTS: dict[str, Callable[[Path, torch.device], Iterator[Line]]] = {
    part.__name__: part for part in (mlp, cnn, resnet, minilm, training, startup, scaling)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    device = arguments.device
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, on: {where}.")
    print("The baselines for a slack are timed on a sample of their work, and scaled up.")
    if ONEDNN_PRODUCTS and device.type == "cpu":
        print("Sampling multiplies with oneDNN here. The plain forward pass uses PyTorch's default, MKL.")
    print("\n| Work | Measured | Target | Met | Ours, the baseline |\n| --- | --- | --- | --- | --- |")
    for name in arguments.only:
        torch.manual_seed(0)
        for work, figure, target, met, detail in PARTS[name](arguments.data, device):
            print(f"| {work} | {figure} | {target} | {'yes' if met else 'NO'} | {detail} |", flush=True)


if __name__ == "__main__":
    main()
