"""A table on disk, with the options that say how to read it."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from riskcert.tables.reading import ReadOptions, read_table


@dataclass(frozen=True)
class TableFile:
    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)

    def __fspath__(self) -> str:
        return str(self.path)

    def read(self) -> pd.DataFrame:
        return read_table(self.path, self.options)
