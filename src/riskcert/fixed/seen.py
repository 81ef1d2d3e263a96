"""Refuse rows as unseen where riskcert itself fitted the model on them."""

from typing import Any

from riskcert.certificate.folder import Findings, Saved
from riskcert.errors import RiskcertError
from riskcert.fixed.models import is_module, pair_of
lazy from riskcert.neural import provenance
lazy from riskcert.neural.provenance import require_unseen
lazy from riskcert.neural.rows import Inputs

UNSEEN = "{} was fixed before these rows were seen: they neither trained it nor helped to tune or choose it."


def refuse_seen_rows(model: Any, data: Any, groups: Any = None) -> None:
    """Looks inside pipelines and searches. A saved predictor may have a `refuse_seen_rows(x)` of its own."""
    x, y = pair_of(data)
    if is_module(model):
        provenance.refuse_seen_rows(model, (x, y))
    elif isinstance(model, Saved):
        if hasattr(model, "refuse_seen_rows"):
            model.refuse_seen_rows(x)
        elif hasattr(model, "posterior"):
            require_unseen(model.posterior.history.seen, Inputs.to_predict(x), "posterior")
        if _was_certified_on(model, (x, y)) or (
            groups is not None and _was_certified_on(model, (x, y, groups))
        ):
            raise RiskcertError("riskcert fitted this model on these rows. Pass rows that it never saw.")
    elif hasattr(model, "certificate_"):
        refuse_seen_rows(model.predictor_, data, groups)
    elif hasattr(model, "best_estimator_"):
        refuse_seen_rows(model.best_estimator_, data, groups)
    elif hasattr(model, "named_steps") and hasattr(model[-1], "certificate_"):
        refuse_seen_rows(model[-1], (model[:-1].transform(x) if len(model) > 1 else x, y), groups)
    elif hasattr(model, "__self__"):  # A bound method, such as `model.predict`.
        refuse_seen_rows(model.__self__, data, groups)


def _was_certified_on(saved: Saved, data: Any) -> bool:
    try:
        saved.audit(data, Findings())
    except RiskcertError:
        return False
    return True
