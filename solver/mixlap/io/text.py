"""Vectors and matrices of bare numbers, as people and spreadsheets write them."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import takewhile

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidFile
from mixlap.io import cells
from mixlap.io.cells import DECIMAL_COMMA, FIELD, MISSING, Line
from mixlap.io.plain import plain_rows, top_of
from mixlap.io.tables import parse_table

_TOP_LINES = 40


def parse_text(raw: bytes, column: str | None, label: str, *, vector: bool) -> FloatArray:
    """The numbers in `raw`, or its column with the heading `column`.

    `vector` says that one row or column is expected, which settles "1,5" as one number and not two.
    """
    if column is not None:
        return parse_table(raw, label)[column][:, None]
    if top := top_of(raw, _TOP_LINES):
        with suppress(InvalidFile):
            first_rows = _parse(top, label, vector)
            last = top.splitlines()[-1].decode(errors="replace")
            separator = next((mark for mark in ";,\t" if mark in last), " ")
            # Without a decimal point, only the whole file can tell what its commas are.
            if len(first_rows) > 1 and (separator != "," or "." in last):
                rows = plain_rows(raw, _TOP_LINES - len(first_rows) + 1, separator)
                if rows is not None and np.array_equal(rows[: len(first_rows)], first_rows):
                    return rows
    return _parse(raw, label, vector)


def _parse(raw: bytes, label: str, vector: bool) -> FloatArray:
    kept = (line for line in cells.decode(raw, label) if not cells.COMMENT_MARK.match(line.text))
    bare = (Line(number, cells.TRAILING_COMMENT.sub("", text)) for number, text in kept)
    unlabelled = _without_row_labels([line for line in bare if not cells.is_empty(line.text)], label)
    lines = [Line(number, text.strip()) for number, text in unlabelled]
    # A quoted gap is an empty row between titles, but a missing value below them.
    titles = takewhile(lambda at: _is_heading(lines[at].text) or lines[at].text == '""', range(len(lines)))
    first = max((at + 1 for at in titles if lines[at].text != '""'), default=0)
    headings, lines = lines[:first], lines[first:]
    if not lines:
        raise InvalidFile(
            f"{label} has no line that starts with a number; give one number a line, "
            f"or pick a column by its heading, as in {label}:NAME."
        )
    if headings and _resembles_data(headings[-1].text):
        raise InvalidFile(
            f"Line {headings[-1].number} of {label} is {headings[-1].text[:60]!r}, which could be a title or "
            "data; start a title with #, and leave only numbers in a row of data."
        )
    separator = _separator(lines, headings, label, vector=vector)
    rows = [cells.trimmed(cells.split(text.removesuffix(",").strip("[] "), separator)) for _, text in lines]
    for row, line in zip(rows, lines, strict=True):
        if len(row) != len(rows[0]):
            raise cells.wrong_width(line, len(row), len(rows[0]), label)
    # A spreadsheet whose table starts further right leaves empty columns before it.
    while len(rows[0]) > 1 and not any(row[0] for row in rows):
        rows = [row[1:] for row in rows]
    if not headings:
        cells.refuse_numbered_headings(rows, lines[0].number, label)
    texts = [cell for row in rows for cell in row]
    places = [line.number for line in lines for _ in rows[0]]
    commas = cells.shows_decimal_commas(texts, separator)
    return cells.numbers(texts, places, label, decimal_commas=commas).reshape(len(rows), -1)


def _without_row_labels(lines: list[Line], label: str) -> list[Line]:
    """pandas and R number the rows in a first column that has no heading. It and the headings are dropped."""
    if len(lines) < 2 or not (corner := re.match(r'(?:"")?([,;\t])(.+)', lines[0].text)):
        return lines
    mark, names = corner.groups()
    parts = [line.text.partition(mark) for line in lines[1:]]
    labels, is_named = [first.strip('" ') for first, _, _ in parts], _is_heading(names)
    if cells.counts_from(labels, 0, 1) and (is_named or cells.counts_from(cells.split(names, mark), 0)):
        return [Line(line.number, rest or '""') for line, (_, _, rest) in zip(lines[1:], parts, strict=True)]
    if is_named and all(labels) and all(rest for _, _, rest in parts):
        raise InvalidFile(
            f"The first column of {label} has no heading, so it could be row labels or data; remove it, "
            "or give it a heading."
        )
    return lines


def _is_heading(text: str) -> bool:
    """Anything that could be a datum, even a missing or mistyped one, is not dropped as a heading."""
    if not any(map(str.isalpha, text)):
        return False
    first = FIELD.findall(text)[0]
    return not (re.match(r"\W*\d", first) or MISSING.fullmatch(first) or first.lower() in ("inf", "infinity"))


def _resembles_data(heading: str) -> bool:
    """True of "about 1.5" and "a,1,2", but not of "Survey 2024"."""
    fields = FIELD.findall(heading)
    numbers = [field for field in fields if re.fullmatch(r"[+-]?\d+(\.\d+)?", field)]
    return 2 * len(numbers) > len(fields) or any("." in number for number in numbers)


def _separator(lines: list[Line], headings: list[Line], label: str, *, vector: bool) -> str:
    """A semicolon, comma or tab, or a space for any run of white space."""
    texts = [line.text for line in lines]
    if any(";" in text for text in texts):
        return ";"
    spaces = "\t" if all("\t" in text and " " not in text for text in texts) else " "
    words = [word for text in texts for word in text.split() if "," in word]
    if not words:
        return spaces
    if not all(DECIMAL_COMMA.fullmatch(word.strip('"')) for word in words):
        return ","
    if '"' in words[0] or len(texts[0].split()) > 1 or len(words) < len(texts):
        return spaces
    # Every line is now like "1,5": two whole numbers, or one with a decimal comma.
    if not vector or (headings and re.fullmatch(r"[^,]*,[^, ][^,]*", headings[-1].text)):
        return ","
    leads = [int(word.partition(",")[0]) for word in words]
    if len(leads) == 1 or leads in (list(range(len(leads))), list(range(1, len(leads) + 1))):
        raise InvalidFile(
            f"Line {lines[0].number} of {label} is {texts[0]!r}, which could be two numbers or one with a "
            "decimal comma; write one number a line, with a decimal point."
        )
    return spaces
