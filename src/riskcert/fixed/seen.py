"""Refuse rows as unseen where riskcert itself fitted the model on them."""

from typing import Any

from riskcert.certificate.folder import Findings, Saved
from riskcert.errors import RiskcertError
from riskcert.fixed.models import is_module

UNSEEN = "{} was fixed before these rows were seen: they neither trained it nor helped to tune or choose it."


def refuse_seen_rows(model: Any, data: Any) -> None:
    if is_module(model):
        from riskcert.neural import provenance

        provenance.refuse_seen_rows(model, data)
        return
    parts = vars(model).values() if hasattr(model, "certificate_") else [model]
    for saved in (part for part in parts if isinstance(part, Saved)):
        try:
            saved.audit(data, Findings())
        except RiskcertError:
            continue
        raise RiskcertError("riskcert fitted this model on these rows. Pass rows that it never saw.")
