"""Tables with named columns, as people and spreadsheets save them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidFile
from mixlap.io import cells
from mixlap.io.compression import opened
from mixlap.io.contents import listing
from mixlap.io.plain import plain_rows, top_of
from mixlap.io.reading import Source, explaining_failure, locate
from mixlap.io.table_layout import SAMPLE, Layout, find_layout

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_FOREIGN_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".dta", ".sav", ".npy", ".npz", ".mat")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by heading, in any letter case, or by 0-based position. Without headings they are "1", "2", ...

    A column becomes numbers only when it is asked for, so the others may hold anything.
    """

    label: str
    _layout: Layout
    # All the rows, where they are plain numbers. The layout then holds only the top ones as text.
    _plain: FloatArray | None = None

    @property
    def has_headings(self) -> bool:
        return bool(self._layout.headings)

    @property
    def names(self) -> tuple[str, ...]:
        headings = self._layout.headings[0] if self.has_headings else [""] * len(self._layout.rows[0])
        return tuple(name or str(position) for position, name in enumerate(headings, 1))

    @property
    def lines(self) -> list[int]:
        """Each row's 1-based line in the file."""
        return self._layout.lines

    @property
    def notes(self) -> list[str]:
        """Sentences for the user, about lines that look like rows and were not taken as such."""
        return self._layout.notes

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def __getitem__(self, column: str | int) -> FloatArray:
        return self.numbers(column)

    def numbers(self, column: str | int, *, missing: bool = False) -> FloatArray:
        """Finite numbers. With `missing`, an empty cell or a mark such as NA gives NaN and is not refused."""
        position = self.position(column) if isinstance(column, str) else column
        if self._plain is not None:
            return self._plain[:, position].copy()
        texts = [row[position] for row in self._layout.rows]
        commas = self._has_decimal_commas or cells.shows_decimal_commas(texts, self._layout.separator)
        label = f"{self.label} (column {self.names[position]!r})"
        values = cells.numbers(texts, self.lines, label, decimal_commas=commas, missing=missing)
        for row in np.flatnonzero(np.isinf(values) if missing else ~np.isfinite(values))[:1]:
            raise InvalidFile(
                f"Line {self.lines[row]} of {label} holds {texts[row]!r}; give a finite number there."
            )
        return values

    def position(self, name: str) -> int:
        found = self._matches(name)
        if len(found) > 1:
            raise InvalidFile(f"{self.label} has more than one column called {name!r}; rename all but one.")
        if found:
            return found[0]
        absent = f"{self.label} has no column called {name!r}"
        if any("\N{REPLACEMENT CHARACTER}" in one for one in self.names) and not name.isascii():
            raise InvalidFile(
                f"{absent}, and its headings are not UTF-8; save it as UTF-8 text, or as .xlsx."
            )
        if self.has_headings:
            raise InvalidFile(f"{absent}; pick one of {listing(map(repr, self.names))}.")
        count, title = len(self.names), self._layout.title
        cause = f"line {title.number} does not give" if title else "no line above the numbers gives"
        raise InvalidFile(
            f"{absent}, since {cause} a heading for each of the {count} fields in a row; add or mend the "
            f"headings (quote any that hold a separator), or call the columns 1 to {count}."
        )

    def _matches(self, name: str) -> list[int]:
        """An exact match wins, so that columns "r" and "R" can be told apart."""
        for normal in (str, _folded):
            for names in (self.names, *self._layout.headings[1:]):
                if found := [index for index, one in enumerate(names) if normal(one) == normal(name)]:
                    return found
        return []

    @cached_property
    def _has_decimal_commas(self) -> bool:
        top = [cell for row in self._layout.rows[:SAMPLE] for cell in row]
        return cells.shows_decimal_commas(top, self._layout.separator)


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def read_table(source: Source) -> Table:
    """A text table, which may be compressed, or a workbook's sheet, given as `FILE` or `FILE:SHEET`."""
    path, sheet = locate(source)
    with explaining_failure(path):
        return parse_table(read_bytes(path, sheet), str(source))


def parse_table(raw: bytes, label: str) -> Table:
    if top := top_of(raw, 2 * SAMPLE):
        with suppress(InvalidFile):
            layout = find_layout(cells.decode(top, label), label)
            first = layout.lines[0]
            rows = plain_rows(raw, first, layout.separator) if len(layout.rows) >= SAMPLE else None
            if rows is not None and rows.shape[1] == len(layout.rows[0]):
                return Table(label, layout._replace(lines=list(range(first, first + len(rows)))), rows)
    return Table(label, find_layout(cells.decode(raw, label), label))


def read_bytes(path: Path, sheet: str | None = None) -> bytes:
    """A file's bytes, decompressed. A workbook gives its sheet as text."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        from mixlap.io.workbooks import sheet_as_text

        return sheet_as_text(path, sheet).encode()
    if suffix in _FOREIGN_SUFFIXES:
        raise InvalidFile(
            f"{path} is a {suffix} file, which is not read as a table; save it as CSV or .xlsx."
        )
    if sheet is not None:
        raise InvalidFile(f"{path} holds one table, which has no name; leave out ':{sheet}'.")
    with opened(path) as stream:
        return stream.read()
