"""Reading a table as people save it. Column types are not decided here: they come from the prior's rows."""

import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.cells import (
    among,
    as_frame,
    bare_numbers,
    blank_where,
    is_typed_number,
    matches,
    parse_dates,
    text_of,
    tidy,
    with_decimal_point,
)
from riskcert.tables.digest import table_digest
from riskcert.tables.header import find_header
from riskcert.tables.read_options import ReadOptions
from riskcert.tables.records import Record, sheet_records, text_records
from riskcert.tables.targets import find_column, labels_of, numbers_of

__all__ = ["ReadOptions", "find_column", "labels_of", "numbers_of", "read_table", "table_digest"]

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEAD_RECORDS = 100
_BLOCK_CELLS = 500_000
_TEXT = pd.StringDtype("pyarrow")

_DEFAULTS = ReadOptions()


def read_table(path: str | PathLike[str], options: ReadOptions = _DEFAULTS) -> pd.DataFrame:
    """Read CSV, TSV (either may be gzipped), Parquet or Excel.

    Cells come back as stripped text, and empty ones as NA; Parquet keeps its own types. The index is each
    row's place in the file, for messages. ``frame.attrs["notes"]`` says which lines were not data.
    """
    path = Path(path)
    try:
        frame = _read(path, options)
        if frame.empty:
            raise RiskcertError("There are no rows of data.")
        return _apply(frame, options)
    except RiskcertError as error:
        raise RiskcertError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise RiskcertError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text. Save it as UTF-8, or pass its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, CalamineError, pa.ArrowException) as error:
        raise RiskcertError(
            f"{path} can't be read. It may be missing, damaged or cut short: {error}"
        ) from error
    except LookupError as error:
        raise RiskcertError(f"{path}: {error}. Check --encoding.") from error


def _read(path: Path, options: ReadOptions) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix == ".npz":
        raise RiskcertError("This holds arrays, and a table is needed: CSV, TSV, Parquet or Excel.")
    if suffix in _WORKBOOKS:
        return _assemble(sheet_records(path, options.sheet), options, "row")
    return _assemble(text_records(path, options.separator, options.encoding), options, "line")


def _read_parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        facts = file.metadata
        limits.require_shape(facts.num_rows, facts.num_columns)
        size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
        limits.require_at_most(size, limits.MAX_TABLE_BYTES, "bytes after decompression")
        table = file.read()
    for field in table.schema:
        if pa.types.is_nested(field.type):
            raise RiskcertError(f"Column {field.name!r} holds lists or records. Flatten or remove it.")
    # pandas stores an unnamed index as a column.
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    frame = as_frame(table.to_pandas(ignore_metadata=True))
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    frame.attrs["notes"] = []
    return frame


def _assemble(records: Iterator[Record], options: ReadOptions, unit: str) -> pd.DataFrame:
    empty: list[int] = []
    filled = _without_empty(records, empty)
    names, titles, body = _split_header(filled, options)
    width = len(names)
    chunks: list[list[pa.Array]] = [[] for _ in names]
    places: list[int] = []
    while block := list(islice(body, max(1, _BLOCK_CELLS // width))):
        places += [place for place, _ in block]
        limits.require_shape(len(places), width)
        rows = (cells if len(cells) == width else _trim(cells, names, place) for place, cells in block)
        text = tidy(pa.array(list(chain.from_iterable(rows)), pa.large_string()))
        for position, column in enumerate(chunks):
            column.append(text.take(np.arange(position, len(text), width)))
    columns = [pa.chunked_array(column, pa.large_string()) for column in chunks]
    kept = [at for at, column in enumerate(columns) if names[at] or column.null_count < len(column)]
    table = pa.table([columns[at] for at in kept], [names[at] or f"unnamed {at + 1}" for at in kept])
    frame = as_frame(table.to_pandas(types_mapper=lambda _: _TEXT))
    frame.index = pd.Index(places, name=unit)
    _refuse_totals(frame)
    inner = sum(places[0] < place < places[-1] for place in empty) if places else 0
    skipped = {f"title {unit}(s) above the header": titles, f"empty {unit}(s)": inner}
    frame.attrs["notes"] = [f"Skipped {count} {what}." for what, count in skipped.items() if count]
    return frame


def _without_empty(records: Iterator[Record], empty: list[int]) -> Iterator[Record]:
    for place, cells in records:
        if any(map(str.strip, cells)):
            yield place, cells
        else:
            empty.append(place)
            limits.require_at_most(len(empty), limits.MAX_ROWS, "empty rows")


def _split_header(records: Iterator[Record], options: ReadOptions) -> tuple[list[str], int, Iterator[Record]]:
    """The column names, the number of title records and the records of data."""
    if options.no_header and options.header_row is not None:
        raise RiskcertError("Pass --no-header or --header-row, not both.")
    head = list(islice(records, _HEAD_RECORDS + max(options.header_row or 0, 0)))
    if not head:
        raise RiskcertError("The file is empty.")
    limits.require_shape(1, max(len(cells) for _, cells in head))
    if options.no_header:
        return [str(number + 1) for number in range(len(head[0][1]))], 0, chain(head, records)
    places = [place for place, _ in head]
    if options.header_row is not None and options.header_row not in places:
        raise RiskcertError(f"Row {options.header_row} is empty or absent. --header-row counts from 1.")
    at = find_header(head) if options.header_row is None else places.index(options.header_row)
    return [name.strip() for name in head[at][1]], at, chain(head[at + 1 :], records)


def _trim(cells: list[str], names: list[str], line: int) -> list[str]:
    """Allow for separators at the end of the row or of the header, and for no other difference in width."""
    if any(names[len(cells) :]) or any(map(str.strip, cells[len(names) :])):
        raise RiskcertError(
            f"Line {line} has {len(cells)} cell(s), but the table has {len(names)} column(s). Repair the "
            "line (is the file cut short?), or pass --separator or --header-row."
        )
    return (cells + [""] * len(names))[: len(names)]


def _refuse_totals(frame: pd.DataFrame) -> None:
    if len(frame) > 1:
        for name, cell in frame.iloc[-1].dropna().head(1).items():
            if (
                cell.lower().rstrip(":") in ("total", "totals", "grand total")
                and (frame[name] == cell).sum() == 1
            ):
                raise RiskcertError(f"The last row ({frame.index[-1]}) holds totals, not data. Remove it.")


def _apply(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Rewrite cells as the options say, so that nothing downstream needs them."""
    frame = frame.drop(columns=[find_column(frame, name) for name in options.ignore])
    if options.missing or options.decimal or options.date_format:
        for name in frame.columns:
            text = text_of(frame[name])
            missing = among(text, tuple(marker.strip().lower() for marker in options.missing))
            if is_typed_number(frame[name]):
                frame[name] = frame[name].mask(missing)
            else:
                frame[name] = pd.array(_respell(blank_where(missing, text), options), _TEXT)
    return frame


def _respell(text: pa.Array, options: ReadOptions) -> pa.Array:
    if options.date_format:
        try:
            dates = parse_dates(text, options.date_format)
        except ValueError as error:
            raise RiskcertError(f"--date-format takes a form such as %d/%m/%Y: {error}") from error
        text = pc.coalesce(text_of(dates.dt.tz_localize(None)), text)
    if options.decimal:
        parts = r"^(\p{Sc}?[-+−(]?\p{Sc}? ?)(\d[\d., '’\x{a0}\x{202f}]*\d)([^\d]*|[eE][+-]?\d+)$"
        before, digits, after = (pc.replace_substring_regex(text, parts, rf"\{group}") for group in "123")
        number = with_decimal_point(bare_numbers(digits), options.decimal)
        whole = pc.binary_join_element_wise(before, number, after, pa.scalar("", text.type))
        text = pc.if_else(matches(text, parts), whole, text)
    return text
