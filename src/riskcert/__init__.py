"""Train a model and prove an upper bound on its true error.

Names are imported on first use, so that checking a certificate never loads PyTorch.
"""

from riskcert.errors import RiskcertError, VerificationError
from riskcert.version import __version__
lazy from riskcert import bounds, losses
lazy from riskcert.bounds.sizing import plan
lazy from riskcert.certificate.reading import read_certificate
lazy from riskcert.certificate.records import Certificate
lazy from riskcert.ensembles.derandomize import derandomize, single_draw
lazy from riskcert.ensembles.ensemble import Ensemble
lazy from riskcert.forests.certify import certify_forest, certify_vote
lazy from riskcert.holdout import certify_holdout
lazy from riskcert.neural.certify import certify
lazy from riskcert.neural.families.gaussian import Gaussian
lazy from riskcert.neural.families.laplace import Laplace
lazy from riskcert.neural.gibbs import gibbs_error
lazy from riskcert.neural.training.posterior import fit
lazy from riskcert.pipeline.recursive import certify_recursive
lazy from riskcert.pipeline.self_certify import self_certify
lazy from riskcert.stored import load, verify
lazy from riskcert.tables.estimator import CertifiedClassifier, CertifiedRegressor

__all__ = [
    "Certificate",
    "CertifiedClassifier",
    "CertifiedRegressor",
    "Ensemble",
    "Gaussian",
    "Laplace",
    "RiskcertError",
    "VerificationError",
    "__version__",
    "bounds",
    "certify",
    "certify_forest",
    "certify_holdout",
    "certify_recursive",
    "certify_vote",
    "derandomize",
    "fit",
    "gibbs_error",
    "load",
    "losses",
    "plan",
    "read_certificate",
    "self_certify",
    "single_draw",
    "verify",
]
