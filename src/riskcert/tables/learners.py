"""The default learners: each is cross-validated on the prior's rows, and those that help are blended."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import Parallel, cpu_count, delayed
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from riskcert.tables.fitting.blend import fit_blend
from riskcert.tables.fitting.kernel import fit_kernel, tune_kernel
from riskcert.tables.fitting.linear import fit_constant, fit_linear, merge_linear
from riskcert.tables.fitting.network import fit_network
from riskcert.tables.fitting.task import Split, Task, folds
from riskcert.tables.fitting.trees import fit_boosted, fit_forest
from riskcert.tables.models import Linear, Model
from riskcert.tables.schema import Schema
from riskcert.tables.scorers import BlendScorer, Learner, OutOfFold, Table

Fit = Callable[[Task, Task], Model]  # rows to train on, rows to stop on

_MOST_BOOSTED_CLASSES = 40  # boosting grows a tree for each class
_SCREENING_ROWS = 1_500  # a first fold this large shows which learners to give up on
_LEAST_WEIGHT = 0.015  # as a share of all weights


def fit_learners(
    schema: Schema,
    frame: Table,
    targets: np.ndarray,
    classes: int | None,
    seed: int,
    groups: np.ndarray | None = None,
    report: Callable[[float], None] = lambda fraction: None,
) -> tuple[BlendScorer, OutOfFold]:
    """Fit on these rows, which must be the prior's alone. ``frame`` holds only the features.

    ``targets`` are indices below ``classes``, or numbers if that is None. Folds keep ``groups`` whole.
    """
    rng = np.random.default_rng(seed)
    mean, deviation = (0.0, 1.0) if classes else (float(targets.mean()), float(targets.std()) or 1.0)
    standard = targets if classes else (targets - mean) / deviation
    task = Task(schema.encode(frame), standard, classes, int(rng.integers(2**31)))
    splits = folds(len(task), task.outputs, groups, rng)
    if splits:
        with warnings.catch_warnings():
            # Budgets are fixed on purpose, and a small fold may have nearly a class for each row.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            learners, held = _cross_validate(task, splits, report)
    else:  # one row or one group: nothing can be held out
        learners = (Learner("constant", (fit_constant(task),)),)
        held = OutOfFold(np.zeros((0, 1, task.outputs)), np.zeros(0, np.intp))
    blend = fit_blend(held.scores, standard[held.rows], classes)
    scorer = BlendScorer(schema, learners, blend, classes, mean, deviation)
    return scorer, OutOfFold((mean + deviation * held.scores).astype(np.float32), held.rows)


def _cross_validate(
    task: Task, splits: list[Split], report: Callable[[float], None]
) -> tuple[tuple[Learner, ...], OutOfFold]:
    recipes = _recipes(task, splits)
    models: dict[str, list[Model]] = {name: [] for name in recipes}
    scores: dict[str, list[np.ndarray]] = {name: [] for name in recipes}

    def fit(name: str, fold: int) -> tuple[str, Model, np.ndarray]:
        train, held = splits[fold]
        model = recipes[name](replace(task[train], seed=task.seed + fold), task[held])
        return name, model, Learner(name, (model,)).scores(task.features[held], task.classes)

    def out_of_fold(names: list[str], count: int) -> OutOfFold:
        rows = np.concatenate([held for _, held in splits[:count]])
        return OutOfFold(np.stack([np.concatenate(scores[name]) for name in names], axis=1), rows)

    names = list(recipes)
    first = 1 if len(splits[0][1]) >= _SCREENING_ROWS else len(splits)
    for stage in filter(None, (range(first), range(first, len(splits)))):
        jobs = [delayed(fit)(name, fold) for name in names for fold in stage]
        with _workers(len(splits)) as run:
            for done, (name, model, held_scores) in enumerate(run(jobs), 1):
                models[name].append(model)
                scores[name].append(held_scores)
                report((stage.start + len(stage) * done / len(jobs)) / len(splits))
        held = out_of_fold(names, stage.stop)
        weights = fit_blend(held.scores, task.targets[held.rows], task.classes)
        names = [
            name for name, share in zip(names, weights / weights.sum(), strict=True) if share >= _LEAST_WEIGHT
        ]

    if "kernel" in names and len(splits) > 1:  # it needs no rows to stop on, and gains from having all
        models["kernel"] = [recipes["kernel"](task[np.concatenate(splits[0])], task[:0])]
    if "linear" in names:
        models["linear"] = [merge_linear([model for model in models["linear"] if isinstance(model, Linear)])]
    return tuple(Learner(name, tuple(models[name])) for name in names), out_of_fold(names, len(splits))


@contextmanager
def _workers(splits: int) -> Iterator[Parallel]:
    """Small fits run side by side, a thread each. With one large split, the learner has the threads."""
    blas = ThreadpoolController().select(user_api="blas")
    allowed = min([cpu_count(), *(pool["num_threads"] for pool in blas.info())])
    with blas.limit(limits=1 if splits > 1 else None):
        yield Parallel(allowed if splits > 1 else 1, backend="threading", return_as="generator")


def _recipes(task: Task, splits: list[Split]) -> dict[str, Fit]:
    """The slowest first, so that threads finish together."""
    if any(np.ptp(task.targets[train]) == 0 for train, _ in splits):
        return {"extra trees": fit_forest}  # the one learner that takes a single class
    train, held = splits[0]
    recipes: dict[str, Fit] = {}
    if task.outputs <= _MOST_BOOSTED_CLASSES:
        recipes["boosted trees"] = fit_boosted
    recipes["kernel"] = partial(fit_kernel, settings=tune_kernel(task[train], task[held]))
    if len(task) >= 200:
        recipes["network"] = fit_network
    return recipes | {"extra trees": fit_forest, "linear": fit_linear}
