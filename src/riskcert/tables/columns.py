"""The kinds of column. Each holds constants fitted on the prior's rows, and encodes cells one by one."""

from typing import Annotated, Self

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, hstack
lazy from sklearn.feature_extraction.text import HashingVectorizer
lazy from sklearn.preprocessing import normalize

from riskcert.tables.cells import (
    MISSING,
    Mark,
    among,
    has_value,
    parse_dates,
    refuse_first,
    spelling_of,
    text_of,
)
from riskcert.tables.numerals import STRAY_ADVICE, read_numbers

Positive = Annotated[float, msgspec.Meta(gt=0)]

_MAX_LEVELS = 5_000
_LARGEST = 1e150  # its square is finite
_FARTHEST = 1e4  # standard deviations


class Scaling(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Standardises one quantity. A missing value becomes the median, and sets a flag if any was expected."""

    median: float
    knee: Positive | None  # where a heavy tail starts to be squashed
    mean: float
    deviation: Positive
    flags_missing: bool

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        known = values[~np.isnan(values)].clip(-_LARGEST, _LARGEST)
        median = float(np.median(known))
        offsets, knee = known - median, None
        if offsets.std() > 0 and np.mean(((offsets - offsets.mean()) / offsets.std()) ** 4) > 10:
            knee = float(np.median(np.abs(offsets[offsets != 0])))
            offsets = np.arcsinh(offsets / knee)
        return cls(median, knee, float(offsets.mean()), float(offsets.std()) or 1.0, known.size < values.size)

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def apply(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        offsets = np.where(missing, 0, values.clip(-_LARGEST, _LARGEST) - self.median)
        if self.knee:
            offsets = np.arcsinh(offsets / self.knee)
        scaled = ((offsets - self.mean) / self.deviation).clip(-_FARTHEST, _FARTHEST)
        return np.column_stack([scaled, missing][: self.width])


class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag=str.lower):
    name: str

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def sparse_width(self) -> int:
        return 0

    def dense(self, cells: pd.Series) -> np.ndarray:
        """Features for every learner: (rows, width)."""
        raise NotImplementedError

    def sparse(self, cells: pd.Series) -> csr_array:
        """Features that are too many for any but the linear learner: (rows, sparse_width)."""
        return csr_array((len(cells), 0), dtype=np.float32)


class Number(Column, frozen=True):
    mark: Mark | None
    unit: Annotated[str, msgspec.Meta(pattern=r"^[^\\]*$")]
    scaling: Scaling

    @property
    def width(self) -> int:
        return self.scaling.width

    def dense(self, cells: pd.Series) -> np.ndarray:
        return self.scaling.apply(read_numbers(cells, self.mark, self.unit))


ISO = "ISO8601"
DATE_FORMS = (
    ISO,
    *(
        day + time
        for day in (
            *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
            *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"),
        )
        for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    ),
)


class Date(Column, frozen=True):
    form: str
    scalings: tuple[Scaling, Scaling, Scaling, Scaling]

    def __post_init__(self) -> None:
        if self.form not in DATE_FORMS:
            raise ValueError(f"unknown date form {self.form!r}")

    @classmethod
    def fit(cls, cells: pd.Series, form: str) -> Self:
        moment, season, weekday, hour = map(Scaling.fit, _calendar(cells, form))
        return cls(cells.name, form, (moment, season, weekday, hour))

    @property
    def width(self) -> int:
        return sum(scaling.width for scaling in self.scalings)

    def dense(self, cells: pd.Series) -> np.ndarray:
        parts = zip(self.scalings, _calendar(cells, self.form), strict=True)
        return np.hstack([scaling.apply(part) for scaling, part in parts])


def _calendar(cells: pd.Series, form: str) -> list[np.ndarray]:
    text = text_of(cells)
    # ISO is never ambiguous, and is what --date-format and typed columns give.
    dates = parse_dates(text, form)
    if form != ISO:
        dates = dates.fillna(parse_dates(text, ISO))
    problem = f"where a date is expected. Pass its form to --date-format. Otherwise: {STRAY_ADVICE}"
    refuse_first(cells, dates.isna().to_numpy() & has_value(text), problem)
    when = dates.dt
    parts = (
        when.year + when.day_of_year / 366,
        when.day_of_year,
        when.day_of_week,
        when.hour + when.minute / 60,
    )
    return [part.to_numpy(np.float64, na_value=np.nan) for part in parts]


class Category(Column, frozen=True):
    """The commonest levels get an indicator each. The rest share a rank, and have sparse indicators."""

    levels: tuple[str, ...]  # commonest first; "" is the missing value
    indicators: Annotated[int, msgspec.Meta(ge=0, le=256)]

    @classmethod
    def fit(cls, cells: pd.Series, indicators: int) -> Self:
        counts = (
            _levels(cells).to_pandas().value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        if len(counts) > indicators:
            counts = counts[counts > 1]
        levels = tuple(counts.index[:_MAX_LEVELS])
        return cls(cells.name, levels, min(indicators, len(levels)))

    @property
    def width(self) -> int:
        return self.indicators + (self.sparse_width > 0)

    @property
    def sparse_width(self) -> int:
        return max(0, len(self.levels) - self.indicators)

    def dense(self, cells: pd.Series) -> np.ndarray:
        ranks = self._ranks(cells)[:, None]
        indicators = ranks == np.arange(self.indicators)
        return np.hstack([indicators, ranks / len(self.levels)]) if self.sparse_width else indicators

    def sparse(self, cells: pd.Series) -> csr_array:
        if not self.sparse_width:
            return super().sparse(cells)
        ranks = self._ranks(cells) - self.indicators
        rows = np.flatnonzero((ranks >= 0) & (ranks < self.sparse_width))
        shape = len(cells), self.sparse_width
        return csr_array((np.ones(rows.size, np.float32), (rows, ranks[rows])), shape=shape)

    def _ranks(self, cells: pd.Series) -> np.ndarray:
        """A level is matched exactly or else in any letter case. An unseen one ranks last."""
        text, levels = _levels(cells), pa.array(self.levels, pa.large_string())
        ranks = pc.coalesce(pc.index_in(text, levels), pc.index_in(*map(pc.utf8_lower, (text, levels))))
        return np.asarray(ranks.fill_null(len(self.levels)))


def _levels(cells: pd.Series) -> pa.Array:
    text = spelling_of(cells)
    # "-" and "." are levels as often as they are markers, and a level of their own loses nothing.
    markers = tuple(marker for marker in MISSING if marker not in ("-", "--", "."))
    return pc.if_else(among(text, markers), "", text).fill_null("")


class Text(Column, frozen=True):
    """Hashed words, pairs of words and runs of letters, so no vocabulary is stored."""

    buckets: Annotated[int, msgspec.Meta(ge=1, le=2**16)]

    @property
    def width(self) -> int:
        return 2

    @property
    def sparse_width(self) -> int:
        return 2 * self.buckets

    def dense(self, cells: pd.Series) -> np.ndarray:
        text = text_of(cells).fill_null("")
        return np.log1p(np.column_stack([pc.utf8_length(text), pc.count_substring_regex(text, r"\d")])) / 2

    def sparse(self, cells: pd.Series) -> csr_array:
        # Only free text needs scikit-learn to predict, and it is slow to import.

        text = spelling_of(cells).fill_null("").to_pylist()
        parts = []
        for analyzer, lengths in (("word", (1, 2)), ("char_wb", (3, 4))):
            hasher = HashingVectorizer(
                analyzer=analyzer,
                ngram_range=lengths,
                token_pattern=r"\w+" if analyzer == "word" else None,
                n_features=self.buckets,
                alternate_sign=False,
                norm=None,
                dtype=np.float32,
            )
            parts.append(normalize(hasher.transform(text).log1p()))
        return csr_array(hstack(parts))
