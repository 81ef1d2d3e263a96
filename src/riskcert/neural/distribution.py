"""A distribution over a model's weights: a prior or a posterior."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import nn

from riskcert.errors import RiskcertError
from riskcert.neural import portable
from riskcert.neural.attributes import tensor_digest
from riskcert.neural.checks import refuse, require_same_fixed_parts, structure_problems
from riskcert.neural.devices import ordinary_mode
from riskcert.neural.families.factor import Elementwise, Factor
from riskcert.neural.network import Network, Weights, drawable, own_name
from riskcert.neural.provenance import History, mark_seen, seen_by
from riskcert.outputs import PathLike
from riskcert.streams import Purpose, bit_stream, resolve_seed
lazy from riskcert.neural.storage import load_distribution, save_distribution


class Draw(NamedTuple):
    weights: dict[str, torch.Tensor]
    log_ratio: float
    """Of the real-valued draw, which is the hypothesis. Rounding it to `weights` is part of running it."""


class Distribution:
    """Immutable: training makes a new one. Parameters without a factor, and all buffers, are fixed."""

    family: ClassVar[type[Elementwise]]

    network: Network
    factors: Mapping[str, Factor]
    history: History

    @ordinary_mode()
    def __init__(self, model: nn.Module, scale: Any, *, means: Mapping[str, Any] | None = None) -> None:
        problems = structure_problems(model)
        parameters = {own_name(model, name) for name, _ in model.named_parameters(remove_duplicate=False)}
        scales = scale if isinstance(scale, Mapping) else dict.fromkeys(drawable(model), scale)
        problems += [
            f"scale names {name!r}, which is not a parameter. See model.named_parameters()."
            for name in scales
            if own_name(model, str(name)) not in parameters
        ]
        if not scales:
            problems.append("No parameter is random. Give at least one a scale.")
        refuse(problems)
        self.network, self.history = Network(model), History(seen_by(model))
        factors: dict[str, Factor] = {}
        own = self.network.parameters
        for alias, value in scales.items():
            name = self.network.aliases[own_name(model, alias)]
            try:
                factor = self._factor(own[name].detach(), value, (means or {}).get(alias))
                if name in factors and factor.kl(factors[name]) != 0:
                    raise RiskcertError(f"it is tied to {name}, so they can't be given different values.")
                factors[name] = factor
            except RiskcertError as error:
                problems.append(f"{alias}: {error}")
        refuse(problems)
        self.factors = factors

    @classmethod
    def assemble(cls, network: Network, factors: Mapping[str, Factor], history: History) -> Self:
        made = cls.__new__(cls)
        made.network, made.factors, made.history = network, dict(factors), history
        return made

    @property
    def means(self) -> dict[str, torch.Tensor]:
        return {name: factor.mean.clone() for name, factor in self.factors.items()}

    @property
    def fixed(self) -> dict[str, torch.Tensor]:
        return {name: value.clone() for name, value in self.network.state.items() if name not in self.factors}

    def mean_model(self) -> nn.Module:
        """An ordinary module at the mean. No certificate covers it."""
        return self.model_at(self.means)

    def sample(self, seed: int | None = None) -> nn.Module:
        """An ordinary module with drawn weights."""
        return self.model_at(self.draw(resolve_seed(seed), Purpose.PREDICTION).weights)

    def model_at(self, weights: Weights) -> nn.Module:
        return mark_seen(self.network.with_weights(weights), self.history.seen)

    def draw(self, seed: int, purpose: Purpose, index: int = 0, prior: Distribution | None = None) -> Draw:
        """The same weights on every machine. The log density ratio is against `prior`, or else itself."""
        bits = bit_stream(seed, purpose, index)
        weights, terms = {}, []
        for name in sorted(self.factors):
            mean = self.factors[name].mean

            def normal(shape: torch.Size = mean.shape) -> torch.Tensor:
                return torch.from_numpy(portable.normals(bits, shape.numel())).reshape(shape)

            offsets = self.factors[name].offsets(normal, portable.matmul)
            terms += self._log_ratio_terms(prior, name, offsets) if prior else []
            weights[name] = offsets.add_(mean).to(mean.dtype)
        return Draw(weights, _finite("The log density ratio", terms))

    def kl(self, prior: Distribution) -> float:
        """`KL(self ‖ prior)`, summed over every weight. Refuses if anything else differs."""
        self.require_comparable(prior)
        terms = []
        for name, factor in self.factors.items():
            with _naming(name):
                terms += [factor.kl(prior.factors[name]), factor.allowance(prior.factors[name])]
        return max(0.0, _finite("KL", terms))

    def log_ratio(self, prior: Distribution, model: nn.Module) -> float:
        """`ln(q(h) / p(h))` at a module's weights."""
        self.require_comparable(prior)
        terms, weights = [], Network(model).parameters
        for name, factor in self.factors.items():
            if name not in weights or weights[name].shape != factor.mean.shape:
                raise RiskcertError(f"The model has no {name} of shape {tuple(factor.mean.shape)}.")
            offsets = weights[name].double() - factor.mean.double()
            terms += self._log_ratio_terms(prior, name, offsets)
        return _finite("The log density ratio", terms)

    def require_comparable(self, prior: Distribution) -> None:
        require_distribution("prior", prior)
        problems = [
            f"{name} is random in only one of them, so KL is infinite. Give it a scale in both or neither."
            for name in sorted(self.factors.keys() ^ prior.factors.keys())
        ]
        problems += [
            f"{name} has another shape or precision in the prior. Use one architecture."
            for name, factor in self.factors.items()
            if name in prior.factors
            and (factor.mean.shape, factor.mean.dtype) != ((m := prior.factors[name].mean).shape, m.dtype)
        ]
        refuse(problems, "This posterior can't be certified against this prior")
        require_same_fixed_parts(self.network, prior.network, set(self.factors))

    def digest(self) -> str:
        random = {f"{name}/{k}": v for name, f in self.factors.items() for k, v in f.tensors().items()}
        # Another family may hold the very tensors that a Gaussian does.
        others = {f.kind for f in self.factors.values() if isinstance(f, Elementwise)} - {"gaussian"}
        return tensor_digest(
            {**self.fixed, **random, **{f"/{kind}": torch.zeros(1, dtype=torch.uint8) for kind in others}}
        )

    def save(self, path: PathLike) -> None:
        """Write a folder. It records which rows trained this distribution."""
        save_distribution(self, path)

    @staticmethod
    def load(path: PathLike, model: nn.Module | None = None) -> Distribution:
        return load_distribution(path, model)

    def __repr__(self) -> str:
        count = sum(factor.mean.numel() for factor in self.factors.values())
        return f"<{type(self).__name__} over {count:,} weights of a {type(self.network.module).__name__}>"

    def _log_ratio_terms(self, prior: Distribution, name: str, offsets: torch.Tensor) -> list[float]:
        ours, theirs = self.factors[name], prior.factors[name]
        from_prior = ours.mean.to(torch.float64, copy=True).sub_(theirs.mean).add_(offsets)
        with _naming(name):
            return [ours.log_density(offsets), -theirs.log_density(from_prior), ours.allowance(theirs)]

    def _factor(self, own: torch.Tensor, scale: Any, mean: Any) -> Factor:
        try:
            exact = (
                scale.dtype if isinstance(scale, torch.Tensor) and scale.dtype == own.dtype else torch.float64
            )
            scale = torch.as_tensor(scale, dtype=exact).detach().cpu().clone()
            mean = own if mean is None else torch.as_tensor(mean, dtype=own.dtype).detach().cpu()
        except (TypeError, ValueError, RuntimeError) as error:
            raise RiskcertError("its scale and mean must be numbers or tensors.") from error
        if not own.numel():
            raise RiskcertError("it is empty. Leave it out of the dict.")
        if mean.shape != own.shape:
            raise RiskcertError(f"its mean has shape {tuple(mean.shape)}, not {tuple(own.shape)}.")
        return self.family(mean.clone(memory_format=torch.contiguous_format), scale)


def require_distribution(name: str, value: object) -> None:
    if not isinstance(value, Distribution):
        raise RiskcertError(
            f"{name} must be a riskcert.Gaussian or riskcert.Laplace, not {type(value).__name__}."
        )


@contextmanager
def _naming(parameter: str) -> Iterator[None]:
    try:
        yield
    except RiskcertError as error:
        raise RiskcertError(f"{parameter}: {error}") from error


def _finite(what: str, terms: list[float]) -> float:
    if not all(map(math.isfinite, terms)):
        raise RiskcertError(f"{what} is not finite: the posterior is too far from the prior for its scales.")
    return math.fsum(terms)
