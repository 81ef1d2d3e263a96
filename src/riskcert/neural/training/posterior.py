"""Train a posterior on the certificate itself: the smooth Gibbs loss, against KL at the bound's own rate."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch

from riskcert.arguments import Probability, exact_share, whole
from riskcert.bounds.binomial import log_xi
from riskcert.bounds.pac_bayes import best_beta, catoni_bound
from riskcert.bounds.rounding import log_inverse
from riskcert.errors import RiskcertError
from riskcert.losses import LossLike
from riskcert.neural.case import catoni_beta
from riskcert.neural.checks import require_sound_behaviour
from riskcert.neural.devices import (
    Device,
    differentiable_in_eval,
    ordinary_mode,
    private_randomness,
    resolve_device,
)
from riskcert.neural.distribution import Distribution, require_distribution
from riskcert.neural.families.gaussian import GaussianFactor
from riskcert.neural.families.rotated import RotatedFactor
from riskcert.neural.network import Network
from riskcert.neural.rows import PLAIN, Rows
from riskcert.neural.tail import Dense, find_tail, last_dense, on_features, without_body
from riskcert.neural.training.bases import layer_inputs, principal_basis
from riskcert.neural.training.minibatches import backward
from riskcert.neural.training.objective import smooth_loss
from riskcert.neural.training.passes import HeadPass, NetworkPass, Parts
from riskcert.neural.training.variational import SCALE_GRID, RotatedVariational, Variational
from riskcert.progress import progress
from riskcert.streams import Purpose, child_seed, resolve_seed

_MOST_STEPS = 4000
_SETTLE_AT = 0.6
_JUDGED_BATCHES = 12


class Fitted(NamedTuple):
    prior: Distribution
    posterior: Distribution
    estimate: float
    """Of the bound. It guides choices, and proves nothing."""


def fit(
    prior: Distribution,
    data: Any,
    *,
    delta: Probability = 0.05,
    epochs: int | None = None,
    rotate: bool = True,
    seed: int | None = None,
    loss: LossLike = None,
    groups: Any = None,
    device: Device = None,
) -> Distribution:
    """A posterior whose means and scales minimise the bound. The prior is left as it is.

    With `rotate`, a layer whose Gaussian prior has one scale gets a basis chosen from its inputs.
    """
    require_distribution("prior", prior)
    share, rows = exact_share("delta", delta), Rows.of(data, loss, groups)
    require_sound_behaviour(prior.network, prior.draw(0, Purpose.PROBE).weights, rows)
    return train(
        prior, rows, share, resolve_seed(seed), resolve_device(device), epochs, rotate=rotate
    ).posterior


@ordinary_mode()
def train(
    prior: Distribution,
    rows: Rows,
    delta: Fraction,
    seed: int,
    device: torch.device,
    epochs: int | None = None,
    *,
    rotate: bool = True,
    choose_scales: bool = False,
    m: int | None = None,
    effort: float = 1.0,
) -> Fitted:
    """With `choose_scales`, the prior's scales are trained too, put on the grid and charged for.

    `m` is the number of rows that the bound will rest on, if not these. `effort` scales the default budget.
    """
    with (
        private_randomness(child_seed(seed, Purpose.TRAINING), device),
        differentiable_in_eval(prior.network.module),
    ):
        parts, forward = _prepare(prior, rows, device, rotate)
        if epochs is None:
            steps = min(forward.default_epochs * forward.steps_per_epoch, _MOST_STEPS)
            steps = math.ceil(effort * max(steps, forward.fewest_steps))
        else:
            steps = whole("epochs", epochs, 0, 10**6) * forward.steps_per_epoch
        descent = _Descent(parts, forward, rows, m or rows.units.count, prior, delta, device)
        before = descent.estimate()
        descent.run(steps, choose_scales)
        after = descent.estimate()
    factors = prior.factors
    if choose_scales:
        choices = prior.history.choices | {f"scale of {name}": len(SCALE_GRID) for name in parts}
        chosen = {name: part.prior for name, part in parts.items()}
        prior = prior.assemble(prior.network, chosen, replace(prior.history, choices=choices))
    if after < before or choose_scales:
        factors = {name: part.factor() for name, part in parts.items()}
    posterior = prior.assemble(prior.network, factors, prior.history.trained_on(rows))
    return Fitted(prior, posterior, after if choose_scales else min(before, after))


def _prepare(
    prior: Distribution, rows: Rows, device: torch.device, rotate: bool
) -> tuple[Parts, NetworkPass]:
    bases = {name: f.basis for name, f in prior.factors.items() if isinstance(f, RotatedFactor)}
    isotropic = {
        name
        for name, factor in prior.factors.items()
        if rotate and isinstance(factor, GaussianFactor) and factor.scale.ndim == 0 and factor.mean.ndim > 1
    }
    head = last_dense(find_tail(prior.network, rows))
    network: Network | None = None
    if head and head.weight in isotropic | bases.keys() and prior.factors.keys() <= set(head):
        network, features = without_body(prior.network, prior.factors, rows, device)
        if features is not rows:
            return _prepare_head(prior, network, features, head, bases.get(head.weight), device)
    reduced, rows = on_features(prior, rows, device)
    for name, x in layer_inputs(reduced.network.to(device), isotropic, rows, device).items():
        if (rank := min(x.shape[1], max(16, x.shape[1] // 5), 256)) > 1:
            bases[name] = principal_basis(x, rank)
    parts = _parts(prior, bases, device)
    return parts, NetworkPass(reduced.network, parts, rows, device)


def _prepare_head(
    prior: Distribution,
    network: Network,
    rows: Rows,
    head: Dense,
    basis: torch.Tensor | None,
    device: torch.device,
) -> tuple[Parts, NetworkPass]:
    if basis is None:
        x = rows.probe(8192, device)[PLAIN]
        # A posterior that stays within a few nats of its prior narrows only a few directions.
        most = 32 if prior.history.forecast is not None else min(768, max(32, len(rows) // 16))
        basis = principal_basis(x, min(x.shape[1], most))
    parts = _parts(prior, {head.weight: basis}, device)
    return parts, HeadPass(network, parts, rows, device, head)


def _parts(prior: Distribution, bases: dict[str, torch.Tensor], device: torch.device) -> Parts:
    return {
        name: RotatedVariational(f, bases[name], device)
        if name in bases
        else Variational(f, f.mean.shape, device)
        for name, f in prior.factors.items()
    }


class _Descent:
    def __init__(
        self,
        parts: Parts,
        forward: NetworkPass,
        rows: Rows,
        m: int,
        prior: Distribution,
        delta: Fraction,
        device: torch.device,
    ) -> None:
        self.parts, self.forward, self.loss, self.m = list(parts.values()), forward, rows.loss, m
        self.targets = torch.from_numpy(rows.targets).to(device)
        self.fixed_beta = catoni_beta(prior, m, delta)
        self.cost = log_inverse(delta) + (0 if self.fixed_beta else log_xi(m))
        self.judged = list(itertools.islice(forward.batches(), _JUDGED_BATCHES))
        self.smoothing = 0.0
        self.error = 0.5

    def estimate(self) -> float:
        with torch.no_grad(), private_randomness(0, self.targets.device):
            kl = self._refresh().item()
            self.error = float(np.mean([self._error(index, 0.0).item() for index in self.judged]))
        if not math.isfinite(self.error + kl):
            raise RiskcertError(
                "The model's scores are not finite. Scale the inputs to about 1, or lower the scale."
            )
        self.error = min(max(self.error, 0.0), 1.0)
        return catoni_bound(self.error, kl, self.m, self.cost, self._beta(kl))

    def run(self, steps: int, choose_scales: bool) -> None:
        parts, rate = self.parts, self.forward.rate
        groups: list[dict[str, Any]] = [
            {"params": [mean for part in parts for mean in part.means], "peak": rate},
            {"params": [part.log_scale for part in parts], "peak": min(2 * rate, 0.15)},
            {"params": [part.log_stretch.requires_grad_(choose_scales) for part in parts], "peak": 0.02},
        ]
        # The objective is in nats. With eps = 1, a weight that the data barely touches takes a Newton step
        # on its KL, where plain Adam would shake it, at a cost in KL.
        optimiser = torch.optim.Adam(groups, betas=(0.8, 0.97), eps=1.0, fused=True)
        lost = self.error > 0.4
        epochs = itertools.chain.from_iterable(self.forward.batches() for _ in itertools.count())
        with progress("Training the posterior") as report:
            for step, index in zip(range(steps), epochs, strict=False):
                done = (step + 0.5) / steps
                if choose_scales and step == int(_SETTLE_AT * steps):
                    for part in parts:
                        part.settle_prior()
                for group in optimiser.param_groups:
                    group["lr"] = group["peak"] * min(1, 1.5 * (1 - done))
                kl = self._refresh()
                if self.forward.noisy and step % 50 == 0:
                    self._measure_smoothing(index)
                # Far from any answer, the 0-1 loss is flat. Blurring it gives a slope to follow.
                error = self._error(index, max(0.0, 1 - done / 0.3) if lost else 0.0)
                self.error += (error.item() - self.error) * 0.1
                optimiser.zero_grad()
                backward(error * (self.m * self._beta(kl.item())) + kl)
                optimiser.step()
                report(done)
        if choose_scales and not steps:
            for part in parts:
                part.settle_prior()

    def _refresh(self) -> torch.Tensor:
        for part in self.parts:
            part.refresh()
        return torch.stack([part.kl for part in self.parts]).sum()

    def _error(self, index: Any, blur: float) -> torch.Tensor:
        mean, variance = self.forward.moments(index)
        targets = self.targets[index]
        if blur:
            missed = mean[:, 0] - targets if self.loss.regression else mean - mean.mean(1, keepdim=True)
            variance = variance + 0.25 * blur**2 * missed.detach().square().mean()
        return smooth_loss(self.loss, mean, variance + self.smoothing, targets)

    def _measure_smoothing(self, index: Any) -> None:
        """Noise that is sampled, not integrated, gives no slope. A share of it is added to the integral."""
        with torch.no_grad():
            change = self.forward.moments(index)[0] - self.forward.moments(index)[0]
        change = change if self.loss.regression else change - change.mean(1, keepdim=True)
        self.smoothing = 0.1 * change.square().mean(1).median().item()

    def _beta(self, kl: float) -> float:
        """At the best `β`, Catoni's bound touches the kl bound, so both weigh a nat as `1 / (m β)`."""
        if not math.isfinite(self.error + kl):
            raise RiskcertError("Training diverged. Scale the inputs to about 1, or lower the prior's scale.")
        return self.fixed_beta or best_beta(self.error, max(kl, 0.0), self.m, self.cost)
