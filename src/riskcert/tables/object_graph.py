"""Walking through everything that an estimator holds."""

from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np


def reachable(root: Any) -> Iterator[Any]:
    """``root`` and each object in its attributes, containers, bound methods and closures, once."""
    seen: dict[int, Any] = {}  # holding each object keeps its id from being reused
    pending = [root]
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, str | bytes | int | float | np.generic | ModuleType):
            seen[id(item)] = item
            yield item
            pending.extend(parts(item))


def parts(item: Any) -> Iterable[Any]:
    """What ``item`` holds directly."""
    match item:
        case dict():
            return [*item.values(), *getattr(item, "__dict__", {}).values()]
        case list() | tuple() | set() | frozenset():
            return item
        case np.ndarray():
            return item.flat if item.dtype == object else ()
        case MethodType():
            return (item.__self__,)
        case partial():
            return item.func, item.args, item.keywords
        case FunctionType():
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            return item.__defaults__, item.__kwdefaults__, cells
        case type():
            return ()
    return list(getattr(item, "__dict__", {}).values())
