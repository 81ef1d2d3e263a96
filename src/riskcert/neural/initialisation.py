"""Make a model forget: new values for every parameter and buffer, or a refusal that names the rest."""

import math
import re
from collections.abc import Collection

import torch
from torch import nn
from torch.nn.utils import parametrize

from riskcert.errors import RiskcertError
from riskcert.neural.attributes import is_array, leaves
from riskcert.neural.checks import has_storage, refuse, structure_problems
from riskcert.neural.devices import CPU, ordinary_mode, private_randomness
from riskcert.neural.network import own_name, private_copy
from riskcert.streams import Purpose, child_seed

_REMEDY = "If it was made without these rows, name it in keep=, or pass pretrained=True to keep everything."


@ordinary_mode()
def reinitialised(model: nn.Module, seed: int, keep: Collection[str] = ()) -> nn.Module:
    """A copy that depends on the architecture, the seed and the tensors or layers in `keep` alone."""
    problems = structure_problems(model, finite=False)
    if not all(map(has_storage, _state(model).values())) or any("earlier computation" in p for p in problems):
        refuse(problems)  # It can't be copied and filled, to find any others.
    original = private_copy(model)
    original.to(CPU)
    arrays = [path for path, value in leaves(original) if is_array(value)]
    kept = _named([*_state(original), *arrays], {own_name(model, name) for name in keep})
    # Whatever is not wholly overwritten ends up different in the two copies.
    fresh, control = (_reset(original, seed, filler, kept) for filler in (0, 3))
    expected = _state(control)
    with torch.no_grad(), private_randomness(child_seed(seed, Purpose.INITIALISATION, 1)):
        for name, tensor in _state(fresh).items():
            if name in kept:
                continue
            if not tensor.equal(expected[name]):
                if not tensor.requires_grad:
                    problems.append(f"{name} is fixed, and no reset_parameters() method sets it. {_REMEDY}")
                    continue
                _start_afresh(name, tensor)
            if isinstance(tensor, nn.Parameter) and tensor.is_floating_point():
                tensor.copy_(tensor.bfloat16())  # A prior then saves in half the space.
    refuse(
        [f"{path} is an array that may remember rows. {_REMEDY}" for path in arrays if path not in kept]
        + problems
    )
    return fresh


def _state(module: nn.Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(), *module.named_buffers()])


def _named(names: list[str], wanted: set[str]) -> set[str]:
    found = {
        each: {name for name in names if re.match(rf"{re.escape(each)}($|[.\[])", name)} for each in wanted
    }
    if missing := [each for each in wanted if not found[each]]:
        raise RiskcertError(f"keep= names {min(missing)!r}, which is no parameter, buffer, array or layer.")
    return set().union(*found.values())


def _reset(original: nn.Module, seed: int, filler: int, kept: set[str]) -> nn.Module:
    module, values = private_copy(original), _state(original)
    with torch.no_grad(), private_randomness(child_seed(seed, Purpose.INITIALISATION)):
        for name, tensor in _state(module).items():
            if name not in kept:
                tensor.fill_(filler)
        # Children come first, since a parent may set their weights its own way.
        for child in reversed(list(module.modules())):
            _reset_layer(child)
        for name, tensor in _state(module).items():
            if name in kept:
                tensor.copy_(values[name])
    return module


def _reset_layer(layer: nn.Module) -> None:
    # A parametrised weight is computed on each read, so its new value must be held, and assigned back.
    with parametrize.cached():
        for method in ("reset_parameters", "_reset_parameters"):
            if callable(reset := getattr(layer, method, None)):
                reset()
        for name, steps in getattr(layer, "parametrizations", {}).items():
            if all(hasattr(step, "right_inverse") for step in steps):
                setattr(layer, name, getattr(layer, name))


def _start_afresh(name: str, parameter: torch.Tensor) -> None:
    """For a model's own parameter. Its old values can't guide us: they may have been trained."""
    if parameter.ndim > 1:
        parameter.normal_(0, 1 / math.sqrt(max(1, *parameter.shape)))
    else:
        parameter.fill_(0 if "bias" in name.rpartition(".")[2] else 1)
