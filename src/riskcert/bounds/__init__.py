"""The inverses that every bound rests on, each rounded toward the safe side."""

from riskcert.bounds.binomial import binomial_lower, binomial_upper, log_xi
from riskcert.bounds.kl import kl_lower, kl_upper

__all__ = ["binomial_lower", "binomial_upper", "kl_lower", "kl_upper", "log_xi"]
