"""Everything that a module holds besides its parameters and buffers, found by walking its attributes."""

import functools
import hashlib
import logging
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

SEEN = "_riskcert_seen"
"""The attribute in which a module carries the fingerprints of the rows that riskcert trained it on."""

_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype)
# Often kept on a model, and never part of its function.
_BYSTANDERS = (logging.Logger, torch.optim.Optimizer)
# A public attribute, or an item of one that is a sequence, such as a stride.
_SETTING = re.compile(r"([^\[]*\.)?(?!name_or_path$)[^_.\[][^.\[]*(\[\d+\])*")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# PyTorch's own bookkeeping. A recurrent layer refreshes its flat weights from its parameters.
_IGNORED = {*vars(nn.Module()), SEEN, "_flat_weights", "_flat_weight_refs"}


def leaves(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """`(path, value)` for each class, hook, scalar, function, array and tensor."""
    visited = {id(child) for child in module.modules()}
    for path, child in module.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        yield f"{prefix}__class__", type(child)
        for name, value in vars(child).items():
            if name in _HOOKS:
                yield from _walk(prefix + name, list(value.values()), visited)
            elif name not in _IGNORED:
                yield from _walk(prefix + name, value, visited)


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def describe(module: nn.Module) -> dict[str, str]:
    return {path: _text(value) for path, value in leaves(module)}


def settings(module: nn.Module) -> dict[str, str]:
    """The part of a description that another process can match: layers, hooks, settings and arrays."""
    arrays = {path for path, value in leaves(module) if is_array(value)}
    return {
        path: text
        for path, text in describe(module).items()
        if path in arrays or is_structure(path) or _SETTING.fullmatch(path)
    }


def is_structure(path: str) -> bool:
    return path.count("[") == 1 if "_hooks[" in path else path.endswith("__class__") and "[" not in path


def settings_digest(described: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(described.items())).encode()).hexdigest()


def tensor_digest(tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        tensor = tensors[name].detach().cpu().to_dense().contiguous()
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _walk(path: str, value: Any, visited: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (*_SCALARS, type, types.ModuleType, types.BuiltinFunctionType)) or is_array(value):
        yield path, value
        return
    children: Mapping[Any, Any]
    if isinstance(value, tuple | list):
        children = dict(enumerate(value))
    elif isinstance(value, set | frozenset):
        children = dict(enumerate(sorted(value, key=repr)))
    elif isinstance(value, Mapping):
        children = value
    elif isinstance(value, functools.partial):
        children = {"func": value.func, "args": value.args, "keywords": value.keywords}
    elif isinstance(value, types.FunctionType | types.MethodType):
        yield path, value
        return
    else:
        yield f"{path}.__class__", type(value)
        children = {} if isinstance(value, _BYSTANDERS) else getattr(value, "__dict__", {})
    if id(value) not in visited:
        for key, child in children.items():
            yield from _walk(f"{path}[{key!r}]", child, visited | {id(value)})


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return tensor_digest({"": value})
    if isinstance(value, np.ndarray):
        return hashlib.sha256(repr(value.shape).encode() + value.tobytes()).hexdigest()
    return repr(value) if isinstance(value, _SCALARS) else str(value.__name__)
