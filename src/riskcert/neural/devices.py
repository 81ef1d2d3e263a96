"""The device that does the work, and the precision that it works in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from riskcert.errors import RiskcertError

Device = str | torch.device | None

CPU = torch.device("cpu")


def resolve_device(device: Device) -> torch.device:
    if device is None or device == "auto":
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    try:
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise RiskcertError(f"The device {device!r} can't be used here: {error}"[:300]) from error


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No gradients, autocast, TF32 or bfloat16 products: they would round small noise away."""
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    settings += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision


@contextmanager
def ordinary_mode() -> Iterator[None]:
    """Undo any `no_grad`, `inference_mode` or `autocast` that the caller has put around us."""
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def differentiable_in_eval(model: torch.nn.Module) -> Iterator[None]:
    """cuDNN's recurrent layers have no backward pass in eval mode."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.enabled
    try:
        cudnn.enabled = before and not any(isinstance(child, torch.nn.RNNBase) for child in model.modules())
        yield
    finally:
        cudnn.enabled = before


@contextmanager
def private_randomness(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed PyTorch's generators for code that takes no other, and restore them afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
