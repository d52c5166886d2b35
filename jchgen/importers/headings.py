"""Which columns of a table hold the users' x, y and z, and in which units."""

import re
from dataclasses import dataclass, replace

from jchgen.base.errors import UserError
from jchgen.importers.degrees import IN_METRES, LATITUDES, LONGITUDES

EASTINGS, NORTHINGS = ("x", "easting", "east", "e"), ("y", "northing", "north", "n")
HEIGHTS = ("z", "height", "elevation", "elev", "altitude", "alt")
# Only on their own, unlike the h of h_real.
SHORT_HEIGHTS = ("up", "u", "h", "hgt", "ht")
PERHAPS_HEIGHTS = ("floor", "storey", "level", "depth", "rl", "agl", "amsl", "msl")
AXIS_WORDS = (*EASTINGS[:2], *NORTHINGS[:2], *HEIGHTS, *EASTINGS[2:], *NORTHINGS[2:])
FILLERS = {"pos", "position", "positions", "coord", "coordinate", "coordinates", "loc", "location"}
OF_USERS = {"ue", "rx", "user", "users", "receiver", "antenna", "utm", "local", "point"}
NOT_OF_USERS = {"bs", "tx", "gnb", "enb", "ap", "transmitter", "building", "signal"} | {
    *("error", "err", "std", "sigma", "accuracy", "v", "vel", "velocity", "speed", "acc", "angle")
}
METRES_PER_UNIT = {"mm": 1e-3, "cm": 1e-2, "km": 1e3, "ft": 0.3048, "feet": 0.3048} | dict.fromkeys(
    ("m", "metre", "metres", "meter", "meters"), 1.0
)
ANGLES = {"deg", "degree", "degrees", "°", "rad", "lat", "latitude", "lon", "lng", "longitude"}


@dataclass(frozen=True)
class Heading:
    column: int
    text: str
    axis: str | None = None
    owner: frozenset[str] = frozenset()
    """Its other words, such as `ue` in ue_x."""
    unit: str | None = None

    @classmethod
    def of(cls, column: int, text: str) -> "Heading":
        """From "x", "X (m)", "pos_x_m", "posX", "x in km", "Easting [ft]" and the like."""
        name, _, bracketed = re.sub(r"[)\]]", "", text.replace("[", "(")).partition("(")
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[XYZ])(?=[A-Z][a-z])", " ", name).lower()
        name = re.sub(r"\b(pos|ue|rx)([xyz])|([xyz])(pos|coord)", r"\1\3 \2\4", name)
        words = [word for word in re.findall(r"[^\W_]+|°", name) if word not in FILLERS]
        unit = bracketed.strip().lower().removeprefix("in ") or None
        for axis, spellings in (("lat", LATITUDES), ("lon", LONGITUDES)):
            if {*words} & {*spellings} and not {*words} & {*AXIS_WORDS[:4]}:
                unit = unit or ("rad" if "rad" in words else "deg")
                owner = frozenset(words) - {*spellings, *ANGLES, "in", "gps", "gnss", "wgs84"}
                return cls(column, text, axis, owner, unit)
        if not unit and len(words) > 1 and words[-1] in {*METRES_PER_UNIT, *ANGLES}:
            unit = words.pop()
            words = words[:-1] if words[-1] == "in" else words
        alone = (
            sum(word not in OF_USERS for word in words) == 1 and (unit or "m") in METRES_PER_UNIT
        )
        known = AXIS_WORDS + (SHORT_HEIGHTS + PERHAPS_HEIGHTS if alone else ())
        found = next((word for word in known if word in words), None)
        return cls(column, text, found, frozenset(words) - {found, "gps", "gnss"}, unit)

    @property
    def metres_per_unit(self) -> float:
        return 1.0 if self.is_degrees else METRES_PER_UNIT[self.unit or "m"]

    @property
    def is_degrees(self) -> bool:
        return self.axis in ("lat", "lon") and self.unit != "rad"


def coordinate_sets(headings: list[Heading]) -> list[list[Heading]]:
    """Each x and y that belong together, with their z. A line without any is no header."""
    pairs = [
        (x, y)
        for x in headings
        for y in headings
        if (x.axis in EASTINGS and y.axis in NORTHINGS) or (x.axis, y.axis) == ("lat", "lon")
        if x.owner == y.owner and not x.owner & NOT_OF_USERS
    ]
    pairs = [(x, y) for x, y in pairs if x.axis != "lat"] or pairs
    spellings = list(zip(EASTINGS, NORTHINGS, strict=True))
    alike = [(x, y) for x, y in pairs if (x.axis, y.axis) in spellings]
    return [
        [x, y, *[z for z in headings if z.axis == "z" and z.owner == x.owner][:1]]
        for x, y in alike or pairs
    ]


def users_columns(where: str, headings: list[Heading]) -> list[Heading]:
    """x, y and perhaps z, unless another column could be meant as well."""
    every = coordinate_sets(headings)
    sets = [each for each in every if each[0].unit not in ANGLES] or every
    chosen, owner = sets[0], sets[0][0].owner
    if len(sets) > 1:
        raise _unclear(where, "several columns name one axis", sets)
    heights = [
        each
        for each in headings
        if each.axis in HEIGHTS + SHORT_HEIGHTS + PERHAPS_HEIGHTS
        and not (each.owner & NOT_OF_USERS or each.unit in ANGLES)
    ]
    if len(chosen) == 3:  # beside a z, a height is something else
        heights = [each for each in heights if each.axis == "z" and each.owner <= owner | OF_USERS]
        heights = heights or chosen[2:]
    beside_azimuth = any({"azimuth", "az"} & each.owner for each in headings)
    plain = [
        z
        for z in heights
        if z.axis not in PERHAPS_HEIGHTS and z.owner <= owner | OF_USERS
        if not (z.axis in ("elevation", "elev") and beside_azimuth and not z.unit)
    ]
    if len(heights) > 1 or plain != heights:
        options = [[*chosen[:2], z] for z in heights] + [chosen[:2]]
        raise _unclear(where, "it is unclear which column is the users' height", options)
    if not owner <= OF_USERS:
        raise _unclear(where, f"{' '.join(sorted(owner))!r} is no known name or unit", sets)
    return chosen[:2] + heights


def with_unit_row(chosen: list[Heading], below: list[str]) -> list[Heading]:
    """Empty, unless the row `below` the header holds their units."""
    row = [below[x.column].strip("()[]").lower() for x in chosen if x.column < len(below)]
    if len(row) < len(chosen) or not {*row} <= {*METRES_PER_UNIT, *ANGLES}:
        return []
    return [replace(each, unit=unit) for each, unit in zip(chosen, row, strict=True)]


def require_lengths(where: str, chosen: list[Heading]) -> None:
    """But for a latitude and a longitude."""
    if {each.axis for each in chosen[:2] if each.is_degrees} == {"lat", "lon"}:
        chosen = chosen[2:]
    for each in chosen:
        if (each.unit or "m") not in METRES_PER_UNIT or each.owner & ANGLES:
            units = ", ".join(list(METRES_PER_UNIT)[:4])
            raise UserError(f"{where}: {each.text!r} is not in m, {units}. {IN_METRES}")
    if not all(each.unit for each in chosen) and any(each.metres_per_unit != 1 for each in chosen):
        raise UserError(f"{where}: only some of {names(chosen)} have a unit. Give each its own.")


def names(headings: list[Heading]) -> str:
    return ",".join(each.text for each in headings)


def _unclear(where: str, cause: str, options: list[list[Heading]]) -> UserError:
    return UserError(
        f"{where}: {cause}. The users may be at {' or at '.join(map(names, options))}. Name them, "
        f"as in --positions-variable '{names(options[-1])}', or keep only the columns x, y and z."
    )
