"""Positions from a text table."""

import csv
import math
import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError, reading

# "x", "X (m)", "x_m", "x [km]", and "# x" as numpy.savetxt writes it.
AXIS_HEADING = re.compile(r"#?\s*([xyz])(?:[\s_(\[/]+(.+?)[)\]]?)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
METRES = {"m", "metre", "metres", "meter", "meters"}
DELIMITERS = "\t;, "
HEADER_WITHIN_ROWS = 50

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


def read_position_table(path: Path) -> Float[np.ndarray, "n coordinates"]:
    """The columns headed x, y and perhaps z; without a header, a table of just those columns."""
    with reading(path, "a UTF-8 table"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        layout = _headed_layout(path, lines) or _bare_layout(path, lines)
        delimiter, header_line, width, columns = layout
        rows = [row for row in _rows(lines, delimiter) if row[0] > header_line]
    if not rows:
        raise UserError(f"{path} has a header but no positions.")
    positions = np.array([_position(path, row, width, columns) for row in rows])
    with_comma = [(line, cells[at]) for line, cells in rows for at in columns if "," in cells[at]]
    if delimiter != ";" and with_comma and all(THOUSANDS.fullmatch(cell) for _, cell in with_comma):
        line, cell = with_comma[0]
        raise UserError(
            f"{path}, line {line}: the comma in {cell!r} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no separators."
        )
    return positions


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


def _headed_layout(path: Path, lines: list[str]) -> tuple[str, int, int, list[int]] | None:
    for delimiter in DELIMITERS:
        for line, cells in _rows(lines[:HEADER_WITHIN_ROWS], delimiter):
            if delimiter == " " and cells[0] == "#":
                cells = cells[1:]
            matches = [AXIS_HEADING.fullmatch(cell) for cell in cells]
            axes = sorted((match[1].lower(), at) for at, match in enumerate(matches) if match)
            names = "".join(name for name, _ in axes)
            if "x" not in names or "y" not in names:
                continue
            if names not in ("xy", "xyz"):
                raise UserError(f"{path}, line {line}: several columns name one axis. Keep one.")
            for match in filter(None, matches):
                if match[2] and match[2].lower() not in METRES:
                    raise UserError(
                        f"{path}, line {line}: column {match[0]!r} may not be in metres. Give "
                        f"metres, under the heading {match[1]!r}."
                    )
            return delimiter, line, len(cells), [at for _, at in axes]
    return None


def _bare_layout(path: Path, lines: list[str]) -> tuple[str, int, int, list[int]]:
    for delimiter in DELIMITERS:
        for _, cells in _rows(lines[:HEADER_WITHIN_ROWS], delimiter)[:1]:
            if len(cells) in (2, 3) and all(_number(cell) is not None for cell in cells):
                return delimiter, 0, len(cells), list(range(len(cells)))
    raise UserError(
        f"{path}: found no columns headed x and y, and no bare table of 2 or 3 numbers a line. "
        "Give positions in metres (not latitude and longitude), under the header x,y or x,y,z."
    )


def _position(path: Path, row: Row, width: int, columns: list[int]) -> list[float]:
    line, cells = row
    if not max(columns) < len(cells) <= width:
        raise UserError(f"{path}, line {line}: {len(cells)} values where {width} are expected.")
    position = []
    for cell in (cells[at] for at in columns):
        number = _number(cell)
        if number is None or not math.isfinite(number):
            raise UserError(f"{path}, line {line}: {cell!r} is not a finite number of metres.")
        position.append(number)
    return position


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None
