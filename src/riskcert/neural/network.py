"""A private, frozen copy of a module that runs at any weights."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from riskcert.errors import RiskcertError
from riskcert.neural.attributes import SEEN
from riskcert.neural.devices import CPU
from riskcert.neural.rows import PLAIN, Batch

Weights = Mapping[str, torch.Tensor]

# Weights are swapped into the module while it runs.
_SWAPPING = threading.RLock()


class Network:
    def __init__(self, model: nn.Module) -> None:
        self.module = private_copy(model).to(CPU).eval()
        for child in self.module.modules():
            vars(child).pop(SEEN, None)
        self.trainable = [name for name, value in self.module.named_parameters() if value.requires_grad]
        self.module.requires_grad_(False)
        names = {id(value): name for name, value in self.module.named_parameters()}
        self.aliases = {
            alias: names[id(value)] for alias, value in self.module.named_parameters(remove_duplicate=False)
        }
        """The first name of each parameter, from any of its names."""

    @property
    def parameters(self) -> dict[str, torch.Tensor]:
        return dict(self.module.named_parameters())

    @property
    def state(self) -> dict[str, torch.Tensor]:
        return {**self.parameters, **dict(self.module.named_buffers())}

    def to(self, device: torch.device) -> "Network":
        if device == CPU:
            return self
        moved = copy.copy(self)
        moved.module = copy.deepcopy(self.module).to(device)
        return moved

    def run(self, weights: Weights, batch: Batch) -> torch.Tensor:
        """Scores for a batch. Parameters that `weights` leaves out keep their own values."""
        with self._holding(weights):
            return call(self.module, batch)

    def with_weights(self, weights: Weights) -> nn.Module:
        """An ordinary module of the caller's class, which shares nothing with this one."""
        with _SWAPPING:
            module = copy.deepcopy(self.module)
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


def private_copy(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise RiskcertError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    try:
        module = copy.deepcopy(model)
    except Exception as error:
        raise RiskcertError(
            f"The model can't be copied: {error}"[:300] + " Remove what copy.deepcopy can't take."
        ) from error
    module.zero_grad()
    return module


def call(model: nn.Module, batch: Batch) -> torch.Tensor:
    """A model's scores, whether it takes one tensor or keywords, and returns a tensor or `.logits`."""
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)

    def cast(key: str, value: torch.Tensor) -> torch.Tensor:
        if value.is_floating_point() or (key == PLAIN and not _takes_ids(model)):
            return value.to(dtype)
        return value if value.dtype == torch.bool else value.long()

    inputs = {key: cast(key, value) for key, value in batch.items()}
    output = model(inputs[PLAIN]) if PLAIN in inputs else model(**inputs)
    scores = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(scores, torch.Tensor) or scores.ndim not in (1, 2):
        found = f"shape {tuple(scores.shape)}" if isinstance(scores, torch.Tensor) else type(output).__name__
        raise RiskcertError(f"The model must return scores of shape (rows, classes) or .logits, not {found}.")
    if scores.ndim == 2:
        return scores
    # One value a row, or one row whose batch axis was squeezed away.
    return scores.reshape(len(next(iter(batch.values()))), -1)


def _takes_ids(model: nn.Module) -> bool:
    return any(isinstance(child, nn.Embedding | nn.EmbeddingBag) for child in model.modules())
