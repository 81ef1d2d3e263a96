"""Progress bars, shown on a terminal or in a notebook and silent in a pipe."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda fraction: None
        return

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(description, total=1.0)
        yield lambda fraction: bars.update(task, completed=fraction)
