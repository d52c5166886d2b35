"""Positions from a text table. The first lines decide its layout, and pandas parses the rest."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from jchgen.base.console import note
from jchgen.base.errors import UserError, reading
from jchgen.importers.headings import (
    ANGLES,
    Heading,
    coordinate_sets,
    names,
    require_lengths,
    users_columns,
    with_unit_row,
)

# As numpy.savetxt and MATLAB write them.
COMMENT = re.compile(r"^ *[#%](?: .*)?$", re.MULTILINE)
# What pandas, R and MATLAB head the columns of an array with, after any index.
NUMBERED = re.compile(
    r"(?:(?:|index|Unnamed: 0),)*(?P<columns>0,1(?:,2)?|(V|Var)1,\2[2](?:,\2[3])?)"
)
ONLY_NUMBERS = re.compile(r'[\s,;"+-]*\d[\d\s.,;"eE+-]*')
OTHER_UNIT = re.compile(
    r"(?:\bin |[(\[]|units?\W+)(mm|cm|km|ft|feet|(?:milli|centi|kilo)met(?:er|re)s)\b",
    re.IGNORECASE,
)
# A number whose one separator may mark decimals or thousands.
GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
DELIMITERS = "\t;, "
HEADER_WITHIN_ROWS = 50
ADD_HEADER = "Put the positions in metres under the header x,y or x,y,z."

Row = tuple[int, list[str]]
"""A line number and that line's cells, without empty ones at the end."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_lines: int
    headings: list[Heading]
    taken: list[Heading]
    """x, y and perhaps z."""
    title: str


def read_position_table(
    path: Path, columns: str | None = None
) -> tuple[Float[np.ndarray, "n coordinates"], Literal["m", "deg"] | None]:
    """Metres, or latitude, longitude and metres; and that unit, if the table states one.

    `columns` are headings, such as "a,b,c".
    """
    with reading(path, "a UTF-8 table"):
        # Text in other columns may be of any encoding: it is never used.
        text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-")
        head = list(islice(io.StringIO(text), HEADER_WITHIN_ROWS))
        layout = _headed_layout(path, head, columns) or _bare_layout(path, head, columns)
        cells = _cells(path, text, head, layout)
    positions = _numbers(path, cells[[each.column for each in layout.taken]], layout.delimiter)
    has_unit = any(each.unit for each in layout.taken)
    if not has_unit and (unit := OTHER_UNIT.search(layout.title)):
        raise UserError(f"{path}: its title has the unit {unit[1]}. Head the columns as in x (km).")
    taken = {each.column: f"{each.text!r} in {each.unit or 'm'}" for each in layout.taken}
    degrees = layout.taken[0].is_degrees
    axes = ("latitude", "longitude", "z") if degrees else "xyz"
    said = ", ".join(f"{axis} from {it}" for axis, it in zip(axes, taken.values(), strict=False))
    others = [repr(each.text) for each in layout.headings if each.column not in taken]
    note(f"{path}: took {said}." + (f" Left out {', '.join(others)}." if others else ""))
    return positions * [
        each.metres_per_unit for each in layout.taken
    ], "deg" if degrees else "m" if has_unit else None


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(
        [COMMENT.sub("", x) for x in lines], delimiter=delimiter, skipinitialspace=True
    )
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows


def _headed_layout(path: Path, head: list[str], columns: str | None) -> Layout | None:
    numeric = (line for line, text in enumerate(head, 1) if ONLY_NUMBERS.fullmatch(text))
    first_numeric = next(numeric, len(head))
    headers = [
        (line, delimiter, headings)
        for line, text in enumerate(head, 1)
        if line <= first_numeric or not ONLY_NUMBERS.fullmatch(text)
        for delimiter in DELIMITERS
        if _is_header(headings := _headings(text, delimiter), columns)
    ]
    if not headers:
        return None
    # A title may speak of x and y too, but in a sentence.
    line, delimiter, headings = min(
        headers, key=lambda x: _width(head[x[0] :], x[1]) != len(x[2]) and x[1] == " "
    )
    if COMMENT.match(head[line - 1]):  # savetxt writes it as it is given, whatever the delimiter
        fitting = [x for x in delimiter + DELIMITERS if _width(head[line:], x) == len(headings)]
        delimiter = (*fitting, delimiter)[0]
    where, title, rows = f"{path}, line {line}", head[: line - 1], _rows(head[line:], delimiter)
    if first_numeric < line and _width(head[first_numeric - 1 :], delimiter) == len(headings):
        raise UserError(f"{where}: the header has rows of numbers above it. Move it to the top.")
    if columns:
        taken = _named(headings, columns)
    elif numbered := NUMBERED.fullmatch(names(headings)):
        taken = headings[-len(numbered["columns"].split(",")) :]
        # pandas writes every float with its point, so a user at (0, 1, 2) would have it too.
        pointed = rows and all(re.search(r"\d[.,e]", cell) for _, cells in rows for cell in cells)
        if headings[0].text == "0" and not pointed:
            raise UserError(
                f"{where}: {names(taken)} may be pandas' header or a user. {ADD_HEADER}"
            )
    else:
        taken = users_columns(where, headings)
    if rows and (with_units := with_unit_row(taken, rows[0][1])):
        taken, line = with_units, line + rows[0][0]
    require_lengths(where, taken)
    taken = sorted(taken, key=lambda each: each.axis != "lat")
    return Layout(delimiter, line, headings, taken, "".join(title))


def _headings(line: str, delimiter: str) -> list[Heading]:
    line = re.sub(r"^ *[#%]+ +(?:\w+: )?", "", line)
    if delimiter == " ":  # a unit belongs to the word before it
        line = re.sub(r" +(?=[(\[])", "", line).replace(" in ", "_").replace(" and ", " ")
    return [Heading.of(*cell) for _, cells in _rows([line], delimiter) for cell in enumerate(cells)]


def _is_header(headings: list[Heading], columns: str | None) -> bool:
    if columns:
        return bool(_named(headings, columns))
    numbered = len(headings) > 1 and NUMBERED.fullmatch(names(headings))
    return bool(numbered or coordinate_sets(headings))


def _named(headings: list[Heading], columns: str) -> list[Heading]:
    found = [[x for x in headings if x.text == name.strip()] for name in columns.split(",")]
    fits = len(found) in (2, 3) and all(len(each) == 1 for each in found)
    return [each[0] for each in found] if fits else []


def _width(lines: list[str], delimiter: str) -> int:
    return next((len(cells) for _, cells in _rows(lines, delimiter)), 0)


def _bare_layout(path: Path, head: list[str], columns: str | None) -> Layout:
    if columns:
        raise UserError(f"{path}: --positions-variable {columns} is not 2 or 3 of its headings.")
    if ANGLES & set(re.findall(r"[a-z]+|°", "".join(head).lower())):
        raise UserError(
            f"{path} has latitude and longitude, but not as two columns. Head them lat,lon."
        )
    # With any number in the first row, the error can name the cell that is none.
    for enough, delimiter in product((all, any), DELIMITERS):
        rows = _rows(head, delimiter)
        if not rows or len(rows[0][1]) not in (2, 3):
            continue
        if not enough(np.isfinite(_as_floats(pd.Series(rows[0][1])))):
            continue
        first, last = ([cells[at] for _, cells in rows] for at in (0, -1))
        counts = first in ([str(n + start) for n in range(len(rows))] for start in (0, 1))
        if counts and len(rows) > 2 and len(rows[0][1]) == 3 and len({*last}) > 1:
            raise UserError(f"{path}: its first column may be x or an index. {ADD_HEADER}")
        headings = [Heading(at, f"column {at + 1}") for at in range(len(rows[0][1]))]
        return Layout(delimiter, 0, headings, headings, "".join(head[: rows[0][0] - 1]))
    raise UserError(
        f"{path}: found no columns headed x and y, and no bare table of 2 or 3 numbers a line in "
        f"UTF-8. {ADD_HEADER} Or name its columns, as in --positions-variable a,b,c."
    )


def _cells(path: Path, text: str, head: list[str], layout: Layout) -> pd.DataFrame:
    """The text of the rows that hold anything, indexed by line."""
    body = text[sum(map(len, head[: layout.header_lines])) :]
    body = COMMENT.sub("", body) if "#" in body or "%" in body else body
    widest = max(len(layout.headings), *(line.count(layout.delimiter) + 1 for line in head))
    table = pd.read_csv(
        # The empty first line stops pandas from taking a long first row's cells for an index.
        io.StringIO("\n" * (layout.header_lines + 1) + body),
        sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
        names=range(widest + 1),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    filled = (table != "").to_numpy()
    if (too_long := filled[:, len(layout.headings) :].any(axis=1)).any():
        line = too_long.argmax()
        count = np.flatnonzero(filled[line])[-1] + 1
        raise UserError(
            f"{path}, line {line}: {count} values where {len(layout.headings)} are expected."
        )
    if not filled.any():
        raise UserError(f"{path} has a header but no positions.")
    last = np.flatnonzero(filled.any(axis=1))[-1]
    if label := next((x for x in table.loc[last] if str(x).strip(" :").lower() in SUMMARIES), None):
        raise UserError(f"{path}, line {last}: {label!r} marks a summary, not a user. Delete it.")
    return table.loc[filled.any(axis=1)]


def _numbers(path: Path, cells: pd.DataFrame, delimiter: str) -> Float[np.ndarray, "n coordinates"]:
    flat = pd.Series(cells.to_numpy().ravel(), cells.index.repeat(cells.shape[1]), dtype=object)
    numbers = _as_floats(flat)
    if not (finite := np.isfinite(numbers)).all():
        line, cell = next(flat[~finite].items())
        raise UserError(f"{path}, line {line}: {cell!r} is not a finite number.")
    if "," in "".join(flat):
        commas, points = (flat[flat.str.contains(mark, regex=False)] for mark in ",.")
        unclear = commas if delimiter != ";" and commas.str.fullmatch(GROUPED).all() else points
        for line, cell in unclear[unclear.str.fullmatch(GROUPED)].items():
            raise UserError(
                f"{path}, line {line}: the mark in {cell!r} may be for decimals or thousands. "
                "Save the numbers with a decimal point and no separators."
            )
    return numbers.reshape(cells.shape)


def _as_floats(cells: pd.Series) -> Float[np.ndarray, " cells"]:
    """NaN for what is no number. `to_numeric` alone may be off in the last digit."""
    try:
        return cells.to_numpy(float)
    except ValueError:
        pointed = cells.str.replace(",", ".", regex=False)
        return pointed.where(pd.to_numeric(pointed, errors="coerce").notna()).to_numpy(float)
