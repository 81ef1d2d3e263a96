"""A certified set of fixed draws, and the predictors made from it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from riskcert.certificate.folder import Findings, Supplied
from riskcert.certificate.records import Certificate
from riskcert.ensembles import members as members_file
from riskcert.ensembles.audit import audit_counts, audit_members
from riskcert.ensembles.members import Members
from riskcert.ensembles.votes import Ballot, members_from_bits
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import Loss
from riskcert.neural import storage
from riskcert.neural.audit import certified_loss
from riskcert.neural.devices import Device, resolve_device
from riskcert.neural.distribution import Distribution
from riskcert.neural.gibbs_predictor import GibbsPredictor
from riskcert.neural.network import Weights
from riskcert.neural.rows import Rows
from riskcert.neural.scoring import Scorer, like_input
from riskcert.neural.tail import on_features
from riskcert.outputs import PathLike, write_file
from riskcert.streams import Purpose, resolve_seed, stream


class Ensemble(GibbsPredictor):
    """`predictor=` picks any that the certificate covers. The default is that of its first claim."""

    kind = "ensemble"

    def __init__(
        self, certificate: Certificate, members: Members, prior: Distribution | None, loss: Loss
    ) -> None:
        super().__init__(certificate, members.posterior, prior, loss)
        self.members = members

    @property
    def errors(self) -> list[float]:
        """Each member's mean loss on the bound rows. Empty if it was derandomised without the data."""
        return list(self.certificate.members.errors) if self.certificate.members else []

    def predict(
        self,
        x: Any,
        predictor: str | None = None,
        *,
        bits: Any = None,
        seed: int | None = None,
        device: Device = None,
    ) -> Any:
        """Labels, or values for regression. The ensemble gives each row to one random member.

        `bits` are your own random bits, `log2(members)` a row. Without them or `seed`, entropy is fresh.
        """
        if self._name(predictor) != "vote":
            return like_input(
                self.loss.decide(self.scores(x, predictor, bits=bits, seed=seed, device=device)), x
            )
        _refuse_bits(bits, "vote")
        where = resolve_device(device)
        posterior, inputs = on_features(self.posterior, self._inputs(x), where)
        scorer, ballot = Scorer(posterior.network, inputs, where), None
        for index in range(len(self.members)):
            scores = scorer.scores(self.members.weights(index))
            ballot = ballot or Ballot(*scores.shape)
            ballot.add(self.loss.decide(scores))
        assert ballot is not None
        return like_input(ballot.winners(), x)

    def scores(
        self,
        x: Any,
        predictor: str | None = None,
        *,
        bits: Any = None,
        seed: int | None = None,
        device: Device = None,
    ) -> np.ndarray:
        name = self._name(predictor)
        if name != "ensemble":
            _refuse_bits(bits, name)
        if name == "posterior":
            return super().scores(x, seed=seed, device=device)
        if name == "vote":
            raise RiskcertError("A vote gives labels, not scores. Use predict.")
        inputs = self._inputs(x)
        scorer = Scorer(self.posterior.network, inputs, resolve_device(device))
        if name != "ensemble":
            return scorer.scores(self._fixed_weights(name))
        if bits is None:
            chosen = stream(resolve_seed(seed), Purpose.PREDICTION).integers(
                len(self.members), size=len(inputs)
            )
        else:
            chosen = members_from_bits(bits, len(inputs), len(self.members))
        order = np.argsort(chosen, kind="stable")
        used, starts = np.unique(chosen[order], return_index=True)
        # One array: small parts, kept between large draws, would stop the heap from reusing its memory.
        scores = np.empty(0)
        for index, rows in zip(used.tolist(), np.split(order, starts[1:]), strict=True):
            part = scorer.scores(self.members.weights(index), rows)
            if not len(scores):
                scores = np.empty_like(part, shape=(len(inputs), *part.shape[1:]))
            scores[rows] = part
        return scores

    def model(self, predictor: str | None = None) -> nn.Module:
        """The `single` or the `holdout` predictor, as an ordinary module."""
        name = self._name(predictor)
        owner = self.prior if name == "holdout" and self.prior else self.posterior
        return owner.model_at(self._fixed_weights(name))

    def state_dict(self, predictor: str | None = None) -> dict[str, torch.Tensor]:
        state = self.model(predictor).state_dict()
        return {name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()}

    def export(self, path: PathLike, predictor: str | None = None) -> None:
        """Write that model's state dict as safetensors. It runs without riskcert, in eval mode."""
        write_file(path, safetensors.torch.save(self.state_dict(predictor)))

    def files(self) -> dict[str, bytes]:
        return {**super().files(), members_file.FILE: self.members.to_json()}

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        if certificate.members is None or "members" not in certificate.seeds:
            raise VerificationError("The certificate doesn't record the members' number and seed.")
        posterior, prior = storage.from_files(files, supplied.model)
        seed, count = certificate.seeds["members"], certificate.members.count
        members = Members.from_json(files[members_file.FILE], posterior, seed, count)
        return cls(certificate, members, prior, certified_loss(certificate, supplied))

    def require_runnable(self) -> None:
        super().require_runnable()
        for index in range(len(self.members) if self.members.keeps and self._name(None) == "ensemble" else 0):
            self.members.weights(index)

    def _audit_draws(self, rows: Rows | None, findings: Findings) -> None:
        audit_members(self.certificate, self.members, self.prior, findings)
        if rows is not None:
            audit_counts(self.certificate, self.members, self.prior, rows, findings)

    def _name(self, predictor: str | None) -> str:
        return (self.certificate.claim(predictor) if predictor else self.certificate.claims[0]).predictor

    def _fixed_weights(self, name: str) -> Weights:
        if name == "holdout" and self.prior is not None:
            return self.prior.means
        if (member := self.certificate.claim(name).member) is None:
            raise RiskcertError(
                f"The {name} is not one model. Use riskcert.single_draw, or ensemble.members."
            )
        return self.members.weights(member)


def _refuse_bits(bits: Any, name: str) -> None:
    if bits is not None:
        raise RiskcertError(f"bits= picks a member of the ensemble, but the predictor is the {name}.")
