"""Positions from a text table. The first lines decide its layout, and pandas parses the rest."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from jchgen.base.errors import UserError, reading
from jchgen.importers.positions import IN_METRES, look_like_degrees

# "x", "X (m)", "pos_x_m", "x [km]", "Easting", and "# x" as numpy.savetxt writes it.
AXIS_HEADING = re.compile(
    r"#?\s*(?P<prefix>(?:pos|position|ue|rx|user)[\s_.-]?)?(?P<axis>[xyz]|easting|northing)"
    r"(?:[\s_-]?(?:pos|position|coord|coordinate))?(?:[\s_(\[/,]+(?:in )?(?P<unit>.+?)[)\]]?)?",
    re.IGNORECASE,
)
AXIS_NAMES = {"easting": "x", "northing": "y"}
METRES_PER_UNIT = {"mm": 1e-3, "cm": 1e-2, "km": 1e3, "ft": 0.3048, "feet": 0.3048} | dict.fromkeys(
    ("m", "metre", "metres", "meter", "meters"), 1.0
)
DEGREES_HEADING = re.compile(r"(?<![a-z])(lat|latitude|lon|lng|longitude|deg|degrees)(?![a-z])|°")
# A number whose one separator may mark decimals or thousands.
GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
DELIMITERS = "\t;, "
HEADER_WITHIN_ROWS = 50

Row = tuple[int, list[str]]
"""A line number and that line's cells, without empty ones at the end."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_lines: int
    width: int
    columns: list[int]
    units: list[str | None]


def read_position_table(path: Path) -> Float[np.ndarray, "n coordinates"]:
    """The columns headed x, y and perhaps z; without a header, a table of just those columns."""
    with reading(path, "a UTF-8 table"):
        # Text in other columns may be of any encoding: it is never used.
        text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-")
        head = list(islice(io.StringIO(text), HEADER_WITHIN_ROWS))
        layout = _headed_layout(path, head) or _bare_layout(path, head)
        cells = _cells(path, text, head, layout)
    positions = _numbers(path, cells, layout.delimiter)
    if not any(layout.units[:2]) and look_like_degrees(positions):
        raise UserError(
            f"{path} seems to hold latitude and longitude. {IN_METRES} If these are metres, head "
            "the columns x (m) and y (m)."
        )
    return positions * [METRES_PER_UNIT[unit or "m"] for unit in layout.units]


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows


def _headed_layout(path: Path, head: list[str]) -> Layout | None:
    for delimiter in DELIMITERS:
        rows = _rows(head, delimiter)
        for (line, cells), (next_line, below) in zip(rows, [*rows[1:], (0, [])], strict=False):
            if delimiter == " " and cells[0] == "#":
                cells = cells[1:]
            headings = _axis_headings(path, line, cells)
            if not headings:
                continue
            units = [match["unit"] and match["unit"].lower() for match in headings.values()]
            unit_row = [below[at].strip("()[]").lower() for at in headings if at < len(below)]
            if len(unit_row) == len(units) and {*unit_row} <= {*METRES_PER_UNIT}:
                line, units = next_line, list(unit_row)
            return Layout(delimiter, line, len(cells), list(headings), units)
    return None


def _axis_headings(path: Path, line: int, cells: list[str]) -> dict[int, re.Match[str]]:
    """The columns of x, y and perhaps z, in that order; none if this line is no header."""
    matches = {
        at: match for at, cell in enumerate(cells) if (match := AXIS_HEADING.fullmatch(cell))
    }
    columns = {}
    for axis in "xyz":
        named = {at: m for at, m in matches.items() if _axis(m) == axis}
        # Such as x_error beside x.
        usable = {at: m for at, m in named.items() if (m["unit"] or "m").lower() in METRES_PER_UNIT}
        plain = {at: m for at, m in usable.items() if m["axis"] == m[0][0] and len(m["axis"]) == 1}
        columns[axis] = plain or usable or named
    if not (columns["x"] and columns["y"]):
        return {}
    if any(len(found) > 1 for found in columns.values()):
        raise UserError(f"{path}, line {line}: several columns name one axis. Keep one.")
    headings = columns["x"] | columns["y"] | columns["z"]
    for match in headings.values():
        if (match["unit"] or "m").lower() not in METRES_PER_UNIT:
            raise UserError(f"{path}, line {line}: {match[0]!r} is no length. {IN_METRES}")
    return headings


def _axis(heading: re.Match[str]) -> str:
    return AXIS_NAMES.get(name := heading["axis"].lower(), name)


def _bare_layout(path: Path, head: list[str]) -> Layout:
    for delimiter in DELIMITERS:
        for _, cells in _rows(head, delimiter)[:1]:
            if len(cells) in (2, 3) and np.isfinite(_as_floats(pd.Series(cells))).all():
                return Layout(delimiter, 0, len(cells), [*range(len(cells))], [None] * len(cells))
    if DEGREES_HEADING.search("".join(head).lower()):
        raise UserError(f"{path} has latitude and longitude, and no columns x and y. {IN_METRES}")
    raise UserError(
        f"{path}: found no columns headed x and y, and no bare table of 2 or 3 numbers a line. "
        "Save it as UTF-8 text, with positions in metres under the header x,y or x,y,z."
    )


def _cells(path: Path, text: str, head: list[str], layout: Layout) -> pd.DataFrame:
    """The text of the position columns, indexed by line."""
    body = text[sum(map(len, head[: layout.header_lines])) :]
    widest = max(layout.width, *(line.count(layout.delimiter) + 1 for line in head))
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
    if (too_long := filled[:, layout.width :].any(axis=1)).any():
        line = too_long.argmax()
        count = np.flatnonzero(filled[line])[-1] + 1
        raise UserError(f"{path}, line {line}: {count} values where {layout.width} are expected.")
    if not filled.any():
        raise UserError(f"{path} has a header but no positions.")
    last = np.flatnonzero(filled.any(axis=1))[-1]
    if label := next((x for x in table.loc[last] if str(x).strip(" :").lower() in SUMMARIES), None):
        raise UserError(f"{path}, line {last}: {label!r} marks a summary, not a user. Delete it.")
    return table.loc[filled.any(axis=1), layout.columns]


def _numbers(path: Path, cells: pd.DataFrame, delimiter: str) -> Float[np.ndarray, "n coordinates"]:
    flat = pd.Series(cells.to_numpy().ravel(), cells.index.repeat(cells.shape[1]), dtype=object)
    numbers = _as_floats(flat)
    if not (finite := np.isfinite(numbers)).all():
        line, cell = next(flat[~finite].items())
        raise UserError(f"{path}, line {line}: {cell!r} is not a finite number of metres.")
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
