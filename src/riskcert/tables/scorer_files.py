"""A scorer as files, and back. Loading is parse, audit, then construct, and runs no code from the files."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Annotated

import msgspec
import numpy as np
import safetensors.numpy

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.estimator_scorer import EstimatorScorer
from riskcert.tables.models import Boosted, Forest, Kernel, Linear, Model, Network, Sizes
from riskcert.tables.schema import Schema
from riskcert.tables.scorers import BlendScorer, Learner, Scorer
lazy from riskcert.tables.estimator_files import dump_estimator, load_estimator

MANIFEST, ARRAYS, ESTIMATOR = "scorer.json", "scorer.safetensors", "scorer.skops"
FORMAT = 1

_MODELS: dict[str, type[Model]] = {kind.__name__: kind for kind in (Boosted, Forest, Kernel, Linear, Network)}
_MAX_MANIFEST_BYTES = 2**27
_MAX_WIDTH = 2**20


class _Version(msgspec.Struct):
    format: int


class _Manifest(msgspec.Struct, tag_field="kind", forbid_unknown_fields=True):
    format: int
    classes: Annotated[int, msgspec.Meta(ge=1, le=limits.MAX_CLASSES)] | None


class _SavedLearner(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    weight: float
    models: Annotated[list[str], msgspec.Meta(min_length=1, max_length=16)]


class _SavedBlend(_Manifest, tag="blend"):
    schema: Schema
    learners: Annotated[list[_SavedLearner], msgspec.Meta(min_length=1, max_length=16)]
    target_mean: float
    target_deviation: float


class _SavedEstimator(_Manifest, tag="estimator"):
    columns: tuple[str | int, ...] | None
    seen: tuple[int, ...]


def dump_scorer(scorer: Scorer) -> dict[str, bytes]:
    """File names and their contents."""
    if isinstance(scorer, EstimatorScorer):
        described = _SavedEstimator(FORMAT, scorer.classes, scorer.columns, scorer.seen)
        return {MANIFEST: msgspec.json.encode(described), ESTIMATOR: dump_estimator(scorer.estimator)}
    assert isinstance(scorer, BlendScorer)
    learners = [
        _SavedLearner(learner.name, float(weight), [type(model).__name__ for model in learner.models])
        for learner, weight in zip(scorer.learners, scorer.blend, strict=True)
    ]
    saved = _SavedBlend(
        FORMAT, scorer.classes, scorer.schema, learners, scorer.target_mean, scorer.target_deviation
    )
    arrays = {
        f"{at}.{fold}.{name}": np.ascontiguousarray(array)
        for at, learner in enumerate(scorer.learners)
        for fold, model in enumerate(learner.models)
        for name, array in vars(model).items()
    }
    return {MANIFEST: msgspec.json.encode(saved), ARRAYS: safetensors.numpy.save(arrays)}


def load_scorer(files: Mapping[str, bytes], trusted: Collection[str | type] = ()) -> Scorer:
    """The scorer in these files. ``trusted`` names types and functions to allow beyond the fixed list."""
    manifest = _file(files, MANIFEST, _MAX_MANIFEST_BYTES)
    try:
        version = msgspec.json.decode(manifest, type=_Version).format
        if version != FORMAT:
            raise RiskcertError(
                f"{MANIFEST} has format {version}, and this release reads {FORMAT}. Upgrade riskcert."
            )
        saved = msgspec.json.decode(manifest, type=_SavedBlend | _SavedEstimator)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RiskcertError(f"{MANIFEST} is damaged: {error}") from error
    if isinstance(saved, _SavedBlend):
        return _load_blend(saved, _file(files, ARRAYS, limits.MAX_SCORER_BYTES))

    if saved.classes and not (saved.seen and all(0 <= label < saved.classes for label in saved.seen)):
        raise RiskcertError(f"{MANIFEST} is damaged: a class is out of range.")
    estimator = load_estimator(_file(files, ESTIMATOR, limits.MAX_SCORER_BYTES), trusted)
    return EstimatorScorer(estimator, saved.columns, saved.seen, saved.classes)


def _file(files: Mapping[str, bytes], name: str, limit: int) -> bytes:
    if name not in files:
        raise RiskcertError(f"The saved predictor lacks {name}. Copy the whole folder.")
    content = files[name]
    limits.require_at_most(len(content), limit, f"bytes in {name}")
    return content


def _load_blend(saved: _SavedBlend, content: bytes) -> BlendScorer:
    sizes = Sizes(saved.schema.width, saved.schema.sparse_width, saved.classes or 1)
    limits.require_at_most(len(saved.schema.columns), limits.MAX_COLUMNS, "columns")
    limits.require_at_most(sizes.dense, _MAX_WIDTH, "features")
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise RiskcertError(f"{ARRAYS} is damaged: {error}") from error

    def model(name: str, prefix: str) -> Model:
        if (kind := _MODELS.get(name)) is None:
            raise RiskcertError(f"{MANIFEST} names the unknown model {name!r}. Upgrade riskcert.")
        try:
            built = kind(*(arrays[f"{prefix}.{field.name}"] for field in fields(kind)))
        except KeyError as error:
            raise RiskcertError(f"{ARRAYS} is damaged: it lacks the array {error}.") from error
        built.check(sizes)
        return built

    learners = tuple(
        Learner(learner.name, tuple(model(kind, f"{at}.{fold}") for fold, kind in enumerate(learner.models)))
        for at, learner in enumerate(saved.learners)
    )
    blend = np.array([learner.weight for learner in saved.learners])
    return BlendScorer(
        saved.schema, learners, blend, saved.classes, saved.target_mean, saved.target_deviation
    )
