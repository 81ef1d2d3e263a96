"""A posterior on its device. It travels to a worker without its copies there."""

import functools
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from riskcert.neural.devices import full_precision
from riskcert.neural.distribution import Distribution
from riskcert.neural.families.factor import Factor
from riskcert.neural.fast.noise import Noise
from riskcert.neural.fast.reference import hypotheses
from riskcert.neural.network import Network, Weights

_KEPT_BYTES = 31 * 2**20

# PyTorch's precision settings belong to the process, and a Dask worker has several threads.
_SETTINGS = threading.RLock()


class Placed:
    def __init__(self, posterior: Distribution, device: torch.device) -> None:
        self._network, self._factors, self.device = posterior.network, dict(posterior.factors), device

    @functools.cached_property
    def network(self) -> Network:
        return self._network.to(self.device)

    @functools.cached_property
    def factors(self) -> dict[str, Factor]:
        return {name: self._factors[name].to(self.device) for name in sorted(self._factors)}

    @functools.cached_property
    def trial_weights(self) -> Weights:
        """For probes. Not the mean: weights of zero, as in a new adapter, would hide what they do."""
        return next(hypotheses(self.factors, Noise(np.random.default_rng(0), self.device), 1))

    @contextmanager
    def running(self) -> Iterator[None]:
        # Once it has freed a block this large, glibc keeps each batch's memory and doesn't map it afresh.
        np.empty(_KEPT_BYTES, np.uint8)
        with _SETTINGS, full_precision(self.device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop|RNN module weights are not part")
            yield

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("_network", "_factors", "device")}
