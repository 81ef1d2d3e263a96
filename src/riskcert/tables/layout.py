"""Which columns a predictor was fitted on, and how to find them again in another table."""

from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.tables.cells import as_frame
from riskcert.tables.numerals import decimal_mark, read_numbers
from riskcert.tables.reading import ReadOptions
from riskcert.tables.scorers import Table
from riskcert.tables.source import TableFile
from riskcert.tables.targets import find_column

Kind = Literal["number", "text", "other"]

# How a source spells its cells carries over to its other files. Where its table sits in a file doesn't.
_SPELLING = ("no_header", "decimal", "date_format", "missing")


class Layout(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    features: dict[str, Kind]
    named: bool = True
    """False if fitted on an array, whose columns are known by position."""
    target: str | None = None
    group: str | None = None
    reading: ReadOptions = ReadOptions()
    unnamed_width: int | None = None
    """The number of columns in a file without a header."""

    @classmethod
    def of(cls, features: Table, **facts: Any) -> Self:
        kinds = {name: _kind(cells) for name, cells in as_frame(features).items()}
        return cls(features=kinds, named=isinstance(features, pd.DataFrame), **facts)

    def read_again(self, source: TableFile | Path | str) -> pd.DataFrame:
        """The file that was fitted on, read as it was then unless other options are given."""
        return self._with_options(source, ReadOptions.__struct_fields__).read()

    def read_new(self, source: TableFile | Path | str) -> pd.DataFrame:
        """A file of rows to predict, which need not hold the target."""
        file = self._with_options(source, _SPELLING)
        frame = file.read()
        if not (file.options.no_header and self.unnamed_width and self.target):
            return frame
        numbers = [str(number + 1) for number in range(self.unnamed_width)]
        if frame.shape[1] == len(numbers) - 1:
            numbers.remove(self.target)
        if frame.shape[1] != len(numbers):
            raise RiskcertError(
                f"{file.path} has {frame.shape[1]} columns and no names. Give the {len(numbers)} that the "
                "predictor was fitted on, in their order, with or without the target."
            )
        return frame.set_axis(numbers, axis=1)

    def _with_options(self, source: TableFile | Path | str, inherited: tuple[str, ...]) -> TableFile:
        file = source if isinstance(source, TableFile) else TableFile(Path(source))
        earlier = {name: value for name, value in _chosen(self.reading).items() if name in inherited}
        if file.options.no_header or file.options.header_row is not None:
            earlier |= {"no_header": False, "header_row": None}
        # Columns that aren't features go unused anyway, and dropping one here would renumber unnamed ones.
        chosen: dict[str, Any] = {**earlier, **_chosen(file.options), "ignore": ()}
        return TableFile(file.path, ReadOptions(**chosen))

    def select(self, table: Any) -> pd.DataFrame:
        """The features in their fitted order: by name where both sides have names, else by position."""
        names = list(self.features)
        if self.named and isinstance(table, pd.DataFrame):
            frame = as_frame(table)
            return frame[[find_column(frame, name) for name in names]].set_axis(names, axis=1)
        shape = np.shape(table)
        if shape[1:] != (len(names),):
            raise RiskcertError(f"The predictor takes rows of {len(names)} columns, not the shape {shape}.")
        return pd.DataFrame(table).set_axis(names, axis=1)

    def typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A file's text in the types that a user's own estimator was fitted on."""
        columns = {}
        for name, cells in frame.items():
            if self.features[name] == "other":
                raise RiskcertError(
                    f"The estimator was fitted on a column {name!r} that is neither numbers nor text, so a "
                    "file can't stand in for it. Pass a DataFrame in Python."
                )
            if self.features[name] == "number":
                columns[name] = read_numbers(cells, decimal_mark([cells], [""]))
            else:
                columns[name] = cells.to_numpy(object, na_value=np.nan)
        return pd.DataFrame(columns, index=frame.index)


def _chosen(options: ReadOptions) -> dict[str, Any]:
    defaults = msgspec.structs.asdict(ReadOptions())
    return {name: value for name, value in msgspec.structs.asdict(options).items() if value != defaults[name]}


def _kind(cells: pd.Series) -> Kind:
    values = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    if values.dtype.kind in "iuf":
        return "number"
    return "text" if pd.api.types.infer_dtype(values) == "string" else "other"
