"""What an ensemble costs beside one model: time to predict, memory and disk.

Usage: python benchmarks/ensembles.py DATA_FOLDER
"""

import multiprocessing
import resource
import sys
import tempfile
import timeit
from pathlib import Path

import models
import numpy as np
import torch

import riskcert


def fastest(job):
    return min(timeit.repeat(job, number=1, repeat=3))


def forward(model, x):
    with torch.no_grad():
        return min(
            fastest(lambda size=size: [model(part).argmax(1) for part in x.split(size)])
            for size in (128, 2048)
        )


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def growth_from_two_members(few, many):
    """In a new process. Two members bring the libraries and the working buffers to their full size."""
    x = torch.rand(4000, 1, 28, 28)
    riskcert.load(few).predict(x[:8])
    before = peak_bytes()
    riskcert.load(many).predict(x)
    return peak_bytes() - before


def main():
    arrays = np.load(Path(sys.argv[1]) / "mnist.npz")
    x, y = torch.from_numpy(arrays["x_train"][:, None] / np.float32(255)), arrays["y_train"]
    for build, rows in ((models.mlp, 50_000), (models.cnn, 20_000)):
        model = build().eval()
        prior = riskcert.Gaussian(model, 0.01)
        certificate = riskcert.certify(prior, prior, (x[:100], y[:100]), draws=100)
        ensemble = riskcert.derandomize(prior, prior, certificate=certificate, members=32)
        ratio = fastest(lambda ensemble=ensemble, rows=rows: ensemble.predict(x[:rows])) / forward(
            model, x[:rows]
        )
        print(
            f"{build.__name__}: 32 members predict {rows:,} rows in {ratio:.2f}× one forward pass", flush=True
        )
    size = 4 * sum(p.numel() for p in models.mlp().parameters())
    prior = riskcert.Gaussian(models.mlp(), 0.01)
    posterior = riskcert.fit(prior, (x[:2000], y[:2000]), epochs=5)
    certificate = riskcert.certify(posterior, prior, (x[:2000], y[:2000]), draws=100)
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("forkserver").Pool(1) as pool:
        few, many = Path(folder, "few"), Path(folder, "many")
        for path, members in ((few, 2), (many, 1000)):
            riskcert.derandomize(posterior, certificate=certificate, members=members).save(path)
        disk = sum(path.stat().st_size for path in many.iterdir())
        growth = pool.apply(growth_from_two_members, (few, many))
    print(f"mlp, all weights random and rotated: 1,000 members take {disk / size:.2f} models on disk")
    print(f"predicting with them raises peak memory by {growth / size:.2f} models over two members")


if __name__ == "__main__":
    main()
