"""How to read a table. The commands build this before they know whether they need pandas."""

from typing import Literal

import msgspec

Mark = Literal[".", ","]


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a file can't say for itself. Each field is the command-line flag of the same name."""

    separator: str | None = None
    header_row: int | None = None
    no_header: bool = False
    decimal: Mark | None = None
    date_format: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    missing: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
