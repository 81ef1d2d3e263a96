"""Small models and data, and the forgeries that a verifier must catch."""

import hashlib

import msgspec
import numpy as np
import torch
from torch import nn

import riskcert
from riskcert.certificate.issuing import make_claim


def blobs(rows=400, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    return (rng.normal(size=(rows, 6)) + 2.5 * np.eye(6)[y]).astype(np.float32), y


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build()


def perceptron(classes=3, seed=0):
    return seeded(lambda: nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, classes)), seed)


class OwnModel(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.norm, self.out = gain, nn.BatchNorm1d(6), nn.Linear(6, 3)

    def forward(self, x):
        return self.out(self.norm(x) * self.gain)


def trained_pair(rows=400, classes=3, family=riskcert.Gaussian, **options):
    data = blobs(rows, classes)
    prior = family(perceptron(classes), 0.2)
    return riskcert.fit(prior, data, seed=0, epochs=25, **options), prior, data


def rewrite(folder, **changes):
    certificate = msgspec.structs.replace(riskcert.read_certificate(folder), **changes)
    (folder / "certificate.json").write_bytes(certificate.to_json())


def forge_step(folder, predictor, position=0, **facts):
    """Change a step's facts wherever it appears, and redo the arithmetic, so that only evidence can tell."""
    certificate = riskcert.read_certificate(folder)
    target = certificate.claim(predictor).steps[position]
    claims = [
        make_claim(
            [msgspec.structs.replace(step, **facts) if step == target else step for step in claim.steps],
            member=claim.member,
            scope=claim.scope,
        )
        for claim in certificate.claims
    ]
    members = certificate.members and msgspec.structs.replace(certificate.members, errors=[])
    rewrite(folder, claims=claims, members=members)


def forge_file(folder, name, content):
    """Replace a file, and its digest in the certificate."""
    (folder / name).write_bytes(content)
    rewrite(
        folder, files=riskcert.read_certificate(folder).files | {name: hashlib.sha256(content).hexdigest()}
    )
