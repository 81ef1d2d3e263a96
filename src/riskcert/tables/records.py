"""Splitting delimited text and worksheets into numbered records of text cells."""

import csv
import functools
import gzip
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO

from python_calamine import CalamineWorkbook

from riskcert.errors import RiskcertError
from riskcert.tables import limits

Record = tuple[int, list[str]]

_SEPARATORS = ("\t", ";", "|", ",")  # a tie goes to the earlier: commas also occur inside numbers
_SAMPLE_LINES = 200


def text_records(path: Path, separator: str | None, encoding: str) -> Iterator[Record]:
    """Each record with the line on which it starts."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding, newline="") as file:
        lines = _lines(file)
        head = list(islice(lines, _SAMPLE_LINES))
        skipped = 0
        if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):  # Excel's own hint
            separator, head, skipped = separator or declared[1], head[1:], 1
        separator = "\t" if separator in ("tab", "\\t") else separator or _likeliest_separator(head)
        if len(separator) != 1 or separator in '"\r\n':
            raise RiskcertError(f"--separator takes one character or 'tab', not {separator!r}.")
        reader = csv.reader(chain(head, lines, ["\0"]), delimiter=separator, skipinitialspace=True)
        start = skipped + 1
        try:
            # The closing NUL comes back as a record of its own unless an open quote swallows it.
            # That is found without strict=True, which would also refuse padding after a quote.
            for cells in reader:
                if cells == ["\0"]:
                    return
                line, start = start, skipped + reader.line_num + 1
                if cells and cells[-1].endswith("\0"):
                    raise RiskcertError(f"A quote on line {line} is never closed. Is the file cut short?")
                yield line, cells
        except csv.Error as error:
            raise RiskcertError(
                f"Line {start} can't be read ({error}). Look for an unclosed quote."
            ) from error


def _lines(file: IO[str]) -> Iterator[str]:
    size = 0
    while line := file.readline(limits.MAX_LINE_CHARACTERS + 1):
        size += len(line)
        limits.require_at_most(len(line), limits.MAX_LINE_CHARACTERS, "characters in a line")
        limits.require_at_most(size, limits.MAX_TABLE_BYTES, "characters after decompression")
        if "\0" in line:
            raise RiskcertError("The file holds NUL characters. Save it as UTF-8 text, or pass --encoding.")
        yield line


def _likeliest_separator(lines: list[str]) -> str:
    def agreement(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):  # the real read reports it, with its line
            for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
                widths[len(cells)] += 1
        # Single cells count against a separator, so a stray one doesn't split a one-column file.
        return max((count for width, count in widths.items() if width > 1), default=0) * 2 - widths[1]

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) > 0 else ","


def sheet_records(path: Path, sheet: str | None) -> Iterator[Record]:
    """Each row of the named worksheet, or of the only one that holds a table."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.require_at_most(size, limits.MAX_WORKBOOK_BYTES, "bytes in an unpacked workbook")
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        open_sheet = functools.cache(functools.partial(book.get_sheet_by_name, load_merged_cells=False))
        if sheet is None:
            tables = [name for name in names if open_sheet(name).height > 1] or names
            if len(tables) != 1:
                raise RiskcertError(f"The workbook has the sheets {tables}. Choose one with --sheet.")
            sheet = tables[0]
        if sheet not in names:
            raise RiskcertError(f"There is no sheet {sheet!r}. Pass one of {names} to --sheet.")
        chosen = open_sheet(sheet)
        limits.require_shape(chosen.height, chosen.width)
        for number, row in enumerate(chosen.to_python(skip_empty_area=False), 1):
            yield number, [str(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in row]
