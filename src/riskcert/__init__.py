"""Train a model and prove an upper bound on its true error.

Names are imported on first use, so that checking a certificate never loads PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from riskcert.errors import RiskcertError, VerificationError
from riskcert.version import __version__

if TYPE_CHECKING:
    from riskcert import bounds, losses
    from riskcert.bounds.sizing import plan
    from riskcert.certificate.reading import read_certificate
    from riskcert.certificate.records import Certificate
    from riskcert.ensembles.derandomize import derandomize, single_draw
    from riskcert.ensembles.ensemble import Ensemble
    from riskcert.forests.certify import certify_forest, certify_vote
    from riskcert.holdout import certify_holdout
    from riskcert.neural.certify import certify
    from riskcert.neural.families.gaussian import Gaussian
    from riskcert.neural.families.laplace import Laplace
    from riskcert.neural.gibbs import gibbs_error
    from riskcert.neural.training.posterior import fit
    from riskcert.pipeline.recursive import certify_recursive
    from riskcert.pipeline.self_certify import self_certify
    from riskcert.stored import load, verify
    from riskcert.tables.estimator import CertifiedClassifier, CertifiedRegressor

_HOMES = {
    "Certificate": "certificate.records",
    "CertifiedClassifier": "tables.estimator",
    "CertifiedRegressor": "tables.estimator",
    "Ensemble": "ensembles.ensemble",
    "Gaussian": "neural.families.gaussian",
    "Laplace": "neural.families.laplace",
    "certify": "neural.certify",
    "certify_forest": "forests.certify",
    "certify_holdout": "holdout",
    "certify_recursive": "pipeline.recursive",
    "certify_vote": "forests.certify",
    "derandomize": "ensembles.derandomize",
    "fit": "neural.training.posterior",
    "gibbs_error": "neural.gibbs",
    "load": "stored",
    "plan": "bounds.sizing",
    "read_certificate": "certificate.reading",
    "self_certify": "pipeline.self_certify",
    "single_draw": "ensembles.derandomize",
    "verify": "stored",
}

__all__ = ["RiskcertError", "VerificationError", "__version__", "bounds", "losses"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name in ("bounds", "losses"):
        return importlib.import_module(f"riskcert.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'riskcert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"riskcert.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
