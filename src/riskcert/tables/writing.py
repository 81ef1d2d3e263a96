"""Writing CSV in which a user's text stays text, in a spreadsheet and on a terminal."""

import csv
import functools
import io
import re
from collections.abc import Iterable, Sequence

from riskcert.certificate.summary import printable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer, inert = csv.writer(text, lineterminator="\n"), functools.lru_cache(4096)(_inert)
    writer.writerow(map(inert, header))
    writer.writerows([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: str) -> str:
    """A spreadsheet would run a formula, so it gets an apostrophe. Control characters are spelt out."""
    cell = _CONTROL.sub(lambda match: printable(match[0]), cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
