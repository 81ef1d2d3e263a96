"""A private, frozen copy of a module that runs at any weights."""

import copy
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import nn

from riskcert.errors import RiskcertError
from riskcert.neural.attributes import SEEN, settings
from riskcert.neural.devices import CPU, ordinary_mode
from riskcert.neural.rows import PLAIN, Batch

Weights = Mapping[str, torch.Tensor]

# Weights are swapped into the module while it runs.
_SWAPPING = threading.RLock()
_MODEL_FAILURES = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError)


class Network:
    from_file = False
    """Its layers were built from a saved architecture, which may be a stranger's."""

    def __init__(self, model: nn.Module) -> None:
        self.module = private_copy(model)
        self.module.to(CPU)
        for child in self.module.modules():
            vars(child).pop(SEEN, None)
        self.trainable = [name for name, value in drawable(self.module).items() if value.requires_grad]
        self.module.requires_grad_(False)
        names = {id(value): name for name, value in self.module.named_parameters()}
        self.aliases = {
            alias: names[id(value)] for alias, value in self.module.named_parameters(remove_duplicate=False)
        }
        """The first name of each parameter, from any of its names."""

    @cached_property
    def settings(self) -> dict[str, str]:
        """A loaded network keeps the saved ones, which another release of PyTorch may not repeat."""
        return settings(self.module)

    @property
    def parameters(self) -> dict[str, torch.Tensor]:
        return dict(self.module.named_parameters())

    @property
    def state(self) -> dict[str, torch.Tensor]:
        return {**self.parameters, **dict(self.module.named_buffers())}

    def to(self, device: torch.device) -> Network:
        if device == CPU:
            return self
        moved = copy.copy(self)
        moved.module = copy.deepcopy(self.module).to(device)
        return moved

    def run(self, weights: Weights, batch: Batch) -> torch.Tensor:
        """Scores for a batch. Parameters that `weights` leaves out keep their own values."""
        with self._holding(weights):
            return call(self.module, batch)

    @ordinary_mode()
    def with_weights(self, weights: Weights) -> nn.Module:
        """An ordinary module of the caller's class, which shares nothing with this one."""
        with _SWAPPING:
            module = private_copy(self.module)
        for name, parameter in module.named_parameters():
            if name in weights:
                parameter.copy_(weights[name].detach())
            parameter.requires_grad_(name in self.trainable)
        return module

    @contextmanager
    def _holding(self, weights: Weights) -> Iterator[None]:
        # torch.func.functional_call can leave a submodule that is used twice changed.
        if unknown := weights.keys() - self.aliases.values():
            raise RiskcertError(f"The model has no parameter named {min(unknown)!r}.")
        with _SWAPPING:
            slots = []
            for alias, name in self.aliases.items():
                if name in weights:
                    path, _, key = alias.rpartition(".")
                    held = self.module.get_submodule(path)._parameters
                    slots.append((held, key, held[key], weights[name]))
            try:
                for held, key, _, weight in slots:
                    held[key] = weight  # type: ignore[assignment]
                yield
            finally:
                for held, key, original, _ in slots:
                    held[key] = original


def drawable(model: nn.Module) -> dict[str, nn.Parameter]:
    """Without parameters of whole numbers, or the empty ones that some models keep to know their device."""
    return {
        name: value
        for name, value in model.named_parameters()
        if nn.parameter.is_lazy(value) or (value.is_floating_point() and value.numel())
    }


def unwrapped(model: nn.Module) -> nn.Module:
    """Without `torch.compile` or data parallelism, which change only how a model is run."""
    if not isinstance(model, nn.Module):
        raise RiskcertError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    compiler = sys.modules.get("torch._dynamo.eval_frame")  # Slow to import.
    if compiler and isinstance(model, compiler.OptimizedModule):
        return unwrapped(model._orig_mod)
    return model


def own_name(model: nn.Module, name: str) -> str:
    """What a parameter or layer of `model` is called in its private copy, which has no wrappers."""
    kept, owner = [], model
    for part in name.split("."):
        if unwrapped(owner) is owner or part not in owner._modules:
            kept.append(part)
            owner = unwrapped(owner)
        owner = nn.Module() if (child := owner._modules.get(part)) is None else child
    return ".".join(kept)


@ordinary_mode()
def private_copy(model: nn.Module) -> nn.Module:
    """In eval mode."""
    model = unwrapped(model)
    try:
        module = copy.deepcopy(model)
    except Exception as error:
        raise RiskcertError(
            f"The model can't be copied: {error}"[:300] + " Remove what copy.deepcopy can't take."
        ) from error
    for parent in list(module.modules()):
        parent._modules.update(
            {k: unwrapped(child) for k, child in parent._modules.items() if child is not None}
        )
    module.zero_grad()
    module.eval()  # A model's own `train` often returns nothing.
    return module


def as_taken(model: nn.Module, batch: Batch) -> Batch:
    """A batch in the model's own precision. Whole numbers stay whole only where they can be ids."""
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)

    def cast(key: str, value: torch.Tensor) -> torch.Tensor:
        if value.is_floating_point() or (key == PLAIN and not _takes_ids(model)):
            return value.to(dtype)
        return value if value.dtype == torch.bool else value.long()

    return {key: cast(key, value) for key, value in batch.items()}


def call(model: nn.Module, batch: Batch) -> torch.Tensor:
    """A model's scores, whether it takes one tensor or keywords, and returns a tensor or `.logits`."""
    inputs, count = as_taken(model, batch), len(next(iter(batch.values())))
    try:
        output = model(inputs[PLAIN]) if PLAIN in inputs else model(**inputs)
    except RiskcertError:
        raise
    except _MODEL_FAILURES as error:
        raise RiskcertError(_failure(batch, inputs, error)) from error
    scores = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(scores, torch.Tensor) or scores.ndim > 2:
        found = f"shape {tuple(scores.shape)}" if isinstance(scores, torch.Tensor) else type(output).__name__
        raise RiskcertError(f"The model must return scores of shape (rows, classes) or .logits, not {found}.")
    if scores.ndim < 2:  # One value a row, or one row whose batch axis was squeezed away.
        scores = scores.reshape((1, -1) if count == 1 else (-1, 1))
    if len(scores) != count:
        raise RiskcertError(f"The model gives {len(scores)} rows of scores for a batch of {count}.")
    return scores


def _failure(batch: Batch, inputs: Batch, error: Exception) -> str:
    shapes = [tuple(value.shape) for value in batch.values()]
    message = f"The model fails on a batch of shape {', '.join(map(str, shapes))}: {error}"[:500]
    if any(inputs[key].is_floating_point() != value.is_floating_point() for key, value in batch.items()):
        message += "\nA model with no Embedding gets whole numbers as floats. If it needs ids, call .long()."
    if shapes[0][0] == 1 and "dim" in str(error).lower():
        message += "\nIf it calls squeeze(), that drops the axis of a lone row. Name the axis to squeeze."
    return message


def _takes_ids(model: nn.Module) -> bool:
    return any(isinstance(child, nn.Embedding | nn.EmbeddingBag) for child in model.modules())
