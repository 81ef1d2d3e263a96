"""The rules. Every `Step` subclass in a module of this package is one; its tag is its id for ever."""

import functools
import importlib
import pkgutil

from riskcert.bounds.step import Step


@functools.cache
def known_rules() -> dict[str, type[Step]]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {
        str(kind.__struct_config__.tag): kind
        for module in modules
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Step) and kind is not Step and name[0] != "_"
    }
