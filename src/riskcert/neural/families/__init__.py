"""Posterior families. Each is a `Factor` for one parameter, in one file."""

import importlib
import pkgutil

lazy from riskcert.neural.distribution import Distribution


def load_families() -> dict[str, type[Distribution]]:
    """Import every file here, which registers its factors. Returns the public classes by kind."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {public.family.kind: public for public in Distribution.__subclasses__()}
