"""The whole job for a PyTorch model: split, prior, posterior, certificate."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from riskcert.arguments import Probability, exact_share, real, whole
from riskcert.certificate.issuing import make_claim
from riskcert.certificate.records import Certificate
from riskcert.ensembles.claims import Request
from riskcert.ensembles.derandomize import class_numbers, draw_ensemble
from riskcert.ensembles.ensemble import Ensemble
from riskcert.errors import RiskcertError
from riskcert.losses import LossLike
from riskcert.neural.case import Case, Run
from riskcert.neural.checks import refuse, require_sound_behaviour, structure_problems
from riskcert.neural.devices import Device, ordinary_mode, private_randomness
from riskcert.neural.distribution import Distribution
from riskcert.neural.gibbs_predictor import GibbsPredictor
from riskcert.neural.initialisation import reinitialised
from riskcert.neural.network import Network, as_taken, drawable, own_name
from riskcert.neural.provenance import History, require_unseen, seen_by
from riskcert.neural.rows import Rows
from riskcert.neural.tail import find_tail, last_dense, without_body
from riskcert.neural.training.posterior import train
from riskcert.neural.training.supervised import Augment, train_supervised
from riskcert.outputs import PathLike
from riskcert.pipeline.data_free import DataFree
from riskcert.pipeline.learnt import learnt_prior
from riskcert.pipeline.resumption import trained_once
from riskcert.streams import Purpose, child_seed

Learner = Callable[[nn.Module, Any], object]

_FRESH = "Every parameter and buffer was re-initialised, so the prior remembers no rows."
_SPLIT = "The prior was fitted on its own rows alone, which a shuffle picked without regard to labels."
UNTOUCHED = "The architecture, its code and any earlier preprocessing were not fitted on these rows."
_PRETRAINED = "The pretrained weights never saw these rows, as the caller says."
_KEPT = "What was kept of the model ({}) was made without these rows, as the caller says."
_FRESH_BUT_KEPT = "Every other parameter and buffer was re-initialised."
_OWN_LEARNER = "The caller's own training code read only the rows that it was given."


class Result(GibbsPredictor):
    """A certified posterior that still has its bound rows, so that it can be derandomised."""

    prior: Distribution

    def __init__(self, certificate: Certificate, case: Case, run: Run) -> None:
        super().__init__(certificate, case.posterior, case.prior, case.rows.loss)
        self._case, self._run = case, run

    @property
    def bound_rows(self) -> np.ndarray:
        """The positions in the data of the rows that the prior never saw."""
        return self._case.rows.index.copy()

    def derandomize(
        self,
        members: int = 32,
        *,
        delta: Probability | None = None,
        rule: str = "direct",
        predictors: str | Sequence[str] | Mapping[str, float] = "ensemble",
        best_of: int = 1,
        every_member: bool = False,
        per_class: bool = False,
        tolerance: float | None = None,
        seed: int | None = None,
    ) -> Ensemble:
        """As `riskcert.derandomize`. The default seed is this result's, so a second call draws the same."""
        case = self._case
        case.rows.source.require_unchanged()
        labels = class_numbers(case) if per_class else ()
        request = Request.of(members, predictors, rule, best_of, every_member, labels)
        run = Run.of(
            self._run.seed if seed is None else seed, self._run.device, tolerance, client=self._run.client
        )
        share = self.certificate.delta if delta is None else exact_share("delta", delta)
        return draw_ensemble(case, request, share, run)

    def single_draw(self, best_of: int | None = None, **options: Any) -> Ensemble:
        """One deterministic model, `.model()`. Picking among draws pays only if KL is large."""
        best_of = useful_draws(self.prior) if best_of is None else best_of
        return self.derandomize(best_of, predictors="single", best_of=best_of, **options)


@dataclass(frozen=True)
class Recipe:
    """How to get a prior and a posterior."""

    prior_share: float | None = None
    pretrained: bool = False
    random: str | Sequence[str] | None = None
    learner: Learner | None = None
    augment: Augment | None = None
    prior_epochs: int | None = None
    epochs: int | None = None
    keep: str | Sequence[str] = ()
    trainer: Callable[[nn.Module, Rows], None] | None = None
    """Like `learner`, but one of our own."""

    def __post_init__(self) -> None:
        if self.prior_share is not None and real("prior_share", self.prior_share, 0, 1) == 1:
            raise RiskcertError("prior_share must be below 1, since the bound needs rows too.")
        for name in ("prior_epochs", "epochs"):
            whole(name, getattr(self, name) or 0, 0, 10**6)
        if self.prior_share == 0 and (self.learner or self.augment):
            raise RiskcertError("learner= and augment= train the prior, but prior_share=0 gives it no rows.")
        for name in ("learner", "augment"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise RiskcertError(f"{name} must be a function, not {type(getattr(self, name)).__name__}.")
        if self.learner and self.augment:
            raise RiskcertError(
                "Give learner= or augment=, not both: your learner does its own augmentation."
            )

    def prior_units(self, units: int) -> int:
        share = default_prior_share(units) if self.prior_share is None else self.prior_share
        if share and units < 2:
            raise RiskcertError("A learnt prior needs at least two independent rows. Pass prior_share=0.")
        return min(max(round(share * units), 1), units - 1) if share else 0


def self_certify(
    model: nn.Module,
    data: Any,
    *,
    prior_share: float | None = None,
    delta: Probability = 0.05,
    pretrained: bool = False,
    keep: str | Sequence[str] = (),
    random: str | Sequence[str] | None = None,
    learner: Learner | None = None,
    augment: Augment | None = None,
    prior_epochs: int | None = None,
    epochs: int | None = None,
    tolerance: float | None = None,
    draws: int | None = None,
    sampling_share: Probability = 0.1,
    seed: int | None = None,
    loss: LossLike = None,
    groups: Any = None,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> Result:
    """Train a copy of `model` on `data`, and bound its true error. `prior_share=0` is a data-free prior.

    `keep` names constants or layers that were made without these rows, and are not to be re-initialised.
    `random` is "head", "all", or names of parameters or layers. `learner(model, (x, y))` trains the prior's
    mean in place of our own loop; `augment(x, generator)` changes the batches of our own.
    """
    share = exact_share("delta", delta)
    recipe = Recipe(prior_share, pretrained, random, learner, augment, prior_epochs, epochs, keep)
    run = Run.of(seed, device, tolerance, draws, sampling_share, client, checkpoint)
    case = train_case(model, Rows.of(data, loss, groups), recipe, share, run)
    claim = make_claim(case.posterior_steps(share, run))
    return Result(case.issue([claim], share, {"sampling": run.seed}), case, run)


@ordinary_mode()
def train_case(
    model: nn.Module,
    rows: Rows,
    recipe: Recipe,
    delta: Fraction,
    run: Run,
    choices: dict[str, int] | None = None,
) -> Case:
    """`choices` are those that the caller made by looking at the rows."""
    network, history = starting_point(model, rows, recipe.pretrained, run.seed, recipe.keep)
    history = replace(history, choices=choices or {})
    random = random_parameters(model, network, rows, recipe.random)
    prior_units = recipe.prior_units(rows.units.count)
    record = rows.record(run.seed if prior_units else None, prior_units)
    prior_rows, bound_rows = rows.split(record.split_seed, prior_units)

    def fitted() -> tuple[Distribution, Distribution]:
        if not prior_units:
            designs = DataFree(rows, history, delta, run.seed, run.device, recipe.epochs)
            free_hand = recipe.random is None and not recipe.pretrained
            return (designs.best(network) if free_hand else designs.around(network, random))[:2]
        held = min(2000, prior_units // 4, max(50, prior_units // 30))
        validation, training = prior_rows.split(child_seed(run.seed, Purpose.PRIOR, 3), held)
        trained = _trained_mean(network, training, recipe, run)
        assumed = history.assumed + ((_OWN_LEARNER,) if recipe.learner else ())
        past = replace(history.trained_on(prior_rows), checked=(*history.checked, _SPLIT), assumed=assumed)
        prior = learnt_prior(trained, random, past, validation, record, run.seed, run.device)
        return train(prior, bound_rows, delta, run.seed, run.device, recipe.epochs)[:2]

    prior, posterior = trained_once(
        fitted,
        network,
        (record, recipe, delta, rows.loss, run.seed),
        (recipe.learner, recipe.augment),
        run.checkpoint,
    )
    return Case(posterior, prior, bound_rows, record, {"training": run.seed})


def starting_point(
    model: nn.Module, rows: Rows, pretrained: bool, seed: int, keep: str | Sequence[str] = ()
) -> tuple[Network, History]:
    """A network that is known, or said, to have seen none of the rows."""
    names = _names("keep", keep)
    if pretrained:
        refuse(structure_problems(model))
        network, history = Network(model), History(seen_by(model), assumed=(_PRETRAINED, UNTOUCHED))
    else:
        network = Network(reinitialised(model, seed, names))
        history = History(assumed=(UNTOUCHED,), checked=(_FRESH,))
        if names:
            assumed = (_KEPT.format(", ".join(names)), UNTOUCHED)
            history = History(seen_by(model), assumed=assumed, checked=(_FRESH_BUT_KEPT,))
    require_unseen(history.seen, rows, "model")
    if not network.trainable:
        raise RiskcertError("The model has no parameter that requires gradients, so nothing can be trained.")
    require_sound_behaviour(network, {}, rows)
    return network, history


def random_parameters(
    model: nn.Module, network: Network, rows: Rows, random: str | Sequence[str] | None
) -> list[str]:
    if random is None or random == "head":
        head = [name for name in last_dense(find_tail(network, rows)) or () if name in network.trainable]
        if not head and random:
            raise RiskcertError('random="head" needs a model that ends in a trainable dense layer.')
        return head or network.trainable
    if random == "all":
        return list(drawable(network.module))
    names = []
    for wanted in _names("random", random):
        prefix = f"{own_name(model, wanted)}."
        found = [name for alias, name in network.aliases.items() if f"{alias}.".startswith(prefix)]
        if not found:
            raise RiskcertError(f"random= names {wanted!r}, which is no parameter or layer of the model.")
        names += [name for name in found if name in drawable(network.module)]
    if not names:
        raise RiskcertError("random= is empty. Name at least one parameter or layer.")
    return list(dict.fromkeys(names))


def default_prior_share(units: int) -> float:
    """A half at 1,000 rows or fewer, rising to 0.7 at 60,000: with more rows, fewer need be held back."""
    return min(0.8, 0.5 + 0.2 * math.log(max(units, 1000) / 1000) / math.log(60))


def useful_draws(prior: Distribution) -> int:
    return 1 if prior.history.forecast is not None else 32


def _names(option: str, given: str | Sequence[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise RiskcertError(
            f"{option}= takes names, as in model.named_parameters() or model.named_modules()."
        )
    return names


def _trained_mean(network: Network, rows: Rows, recipe: Recipe, run: Run) -> Network:
    model = network.with_weights({})
    if recipe.trainer is not None:
        recipe.trainer(model, rows)
        return Network(model)
    if recipe.learner is not None:
        model.train()
        with private_randomness(child_seed(run.seed, Purpose.PRIOR, 4), run.device):
            returned = recipe.learner(model, rows.for_user(partial(as_taken, model)))
        model = returned if isinstance(returned, nn.Module) else model
        refuse(structure_problems(model))
        trained = Network(model)
        if trained.aliases != network.aliases or seen_by(model):
            raise RiskcertError("learner must train the model that it is given, and return it or nothing.")
        return trained
    settings: dict[str, Any] = {"seed": run.seed, "device": run.device, "epochs": recipe.prior_epochs}
    if recipe.augment is None and len(network.trainable) < len(drawable(network.module)):
        tail, features = without_body(network, network.trainable, rows, run.device)
        if features is not rows:
            head = tail.with_weights({})
            for name, parameter in head.named_parameters():
                parameter.requires_grad_(name in network.trainable)
            train_supervised(head, features, **settings)
            return Network(network.with_weights(dict(head.named_parameters())))
    train_supervised(model, rows, augment=recipe.augment, fine_tune=recipe.pretrained, **settings)
    return Network(model)
