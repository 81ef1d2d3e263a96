"""The randomised model that a certificate is about: fresh weights for every row."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch

from riskcert.certificate.folder import Findings, Saved, Supplied
from riskcert.certificate.records import Certificate
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import Loss
from riskcert.neural import storage
from riskcert.neural.architecture import require_modest_activations
from riskcert.neural.audit import (
    audit_distributions,
    audit_gibbs_error,
    audit_split,
    can_run,
    certified_loss,
    require_digests,
    require_labels,
    samples,
)
from riskcert.neural.devices import Device, resolve_device
from riskcert.neural.distribution import Distribution
from riskcert.neural.fast.noise import Noise
from riskcert.neural.fast.placed import Placed
from riskcert.neural.fast.sampler import NetworkSampler
from riskcert.neural.rows import Inputs, Rows, certified_rows
from riskcert.neural.scoring import like_input
from riskcert.neural.tail import on_features
from riskcert.streams import Purpose, resolve_seed, stream
from riskcert.units import Units


class GibbsPredictor(Saved):
    kind = "posterior"

    def __init__(
        self, certificate: Certificate, posterior: Distribution, prior: Distribution | None, loss: Loss
    ) -> None:
        self.certificate, self.posterior, self.prior, self.loss = certificate, posterior, prior, loss

    @property
    def bound(self) -> float:
        return self.certificate.bound

    def predict(self, x: Any, *, seed: int | None = None, device: Device = None) -> Any:
        return like_input(self.loss.decide(self.scores(x, seed=seed, device=device)), x)

    def scores(self, x: Any, *, seed: int | None = None, device: Device = None) -> np.ndarray:
        inputs, where = self._inputs(x), resolve_device(device)
        posterior, inputs = on_features(self.posterior, inputs, where)
        unlabelled = Rows(inputs, np.zeros(len(inputs), np.int64), self.loss, Units(len(inputs)))
        placed = Placed(posterior, where)
        sampler = NetworkSampler(placed, unlabelled)
        noise = Noise(stream(resolve_seed(seed), Purpose.PREDICTION), where)
        size = min(sampler.workload.rows_at_once, sampler.workload.draws_at_once)
        with placed.running():
            parts = np.array_split(np.arange(len(inputs)), -(-len(inputs) // size))
            return torch.cat([sampler.scores(part, 1, noise)[:, 0].cpu() for part in parts]).numpy()

    def files(self) -> dict[str, bytes]:
        return storage.to_files(self.posterior, self.prior)

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        posterior, prior = storage.from_files(files, supplied.model)
        return cls(certificate, posterior, prior, certified_loss(certificate, supplied))

    def require_runnable(self) -> None:
        storage.require_code(self.posterior.network)
        require_digests(self.certificate, self.posterior, self.prior)

    def audit(self, data: Any, findings: Findings) -> None:
        if isinstance(data, str | os.PathLike):
            raise RiskcertError(
                "This result was made from arrays in Python. Pass them: riskcert.verify(path, data=(x, y))."
            )
        require_labels(self.certificate, range(2**31))
        rows = None if data is None else certified_rows(data, self.loss, self.certificate.data)
        self.audit_bound_rows(rows, findings)

    def audit_bound_rows(self, rows: Rows | None, findings: Findings) -> None:
        """For a caller that has already matched the data to its digest, and replayed the split."""
        audit_distributions(self.certificate, self.posterior, self.prior, findings)
        if rows is not None and self.prior is not None:
            audit_split(self.prior, rows)
        if rows is not None and not can_run(self.posterior, rows, findings):
            rows = None
        self._audit_draws(rows, findings)
        if rows is not None:
            audit_gibbs_error(self.certificate, self.posterior, rows, findings)

    def _inputs(self, x: Any) -> Inputs:
        inputs = Inputs.to_predict(x)
        require_modest_activations(self.posterior.network, inputs)
        return inputs

    def _audit_draws(self, rows: Rows | None, findings: Findings) -> None:
        if any(
            c.predictor != "posterior" or c.scope or not samples(c, "posterior")
            for c in self.certificate.claims
        ):
            raise VerificationError(
                "The certificate has claims about predictors that this folder doesn't hold."
            )

    def __str__(self) -> str:
        return str(self.certificate)

    def _repr_html_(self) -> str:
        return self.certificate._repr_html_()
