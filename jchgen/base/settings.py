"""Settings are frozen dataclasses whose annotations carry their ranges."""

import dataclasses
import difflib
import json
import reprlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt
from pydantic import AllowInfNan, TypeAdapter, ValidationError

from jchgen.base.errors import UserError

Count = Annotated[int, Gt(0), Lt(2**31)]
Natural = Annotated[int, Ge(0), Lt(2**31)]
Draws = Annotated[int, Gt(0), Le(100_000)]
Finite = Annotated[float, AllowInfNan(False)]
Positive = Annotated[Finite, Gt(0)]
NonNegative = Annotated[Finite, Ge(0)]
Share = Annotated[float, Ge(0), Le(1)]
ProperShare = Annotated[float, Ge(0), Lt(1)]
Vector = tuple[Finite, Finite, Finite]
Precision = Literal["auto", "float32", "bfloat16"]


def checked[T](settings: T) -> T:
    """`settings` if every field is in range; otherwise an error that names the field's flag."""
    fields = dataclasses.asdict(settings)  # type: ignore[call-overload]
    try:
        return TypeAdapter(type(settings)).validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        # Besides field names, pydantic's location holds the tags of unions and tuple indices.
        names = []
        for part in first["loc"]:
            if isinstance(fields, dict) and part in fields:
                names.append(str(part))
                fields = fields[part]
        raise UserError(f"{flag('.'.join(names))} {first['input']}: {first['msg']}.") from None


def require_known(schema: Any, names: Iterable[str]) -> None:
    """Of the fields of a dataclass."""
    known = [field.name for field in dataclasses.fields(schema)]
    for name in names:
        if name not in known:
            like = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {like[0]}?" if like else f"There are: {', '.join(known)}."
            raise UserError(f"There is no setting {name}. {hint}")


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def as_json(settings: Any) -> dict[str, Any]:
    """A dataclass as the values that JSON gives back, so that it compares with a stored one."""
    return dict(json.loads(TypeAdapter(type(settings)).dump_json(settings)))


def differences(stored: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    """One phrase for each field in which two nested settings differ."""
    for name in stored | given:
        old, new = stored.get(name), given.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from (f"{name}.{phrase}" for phrase in differences(old, new))
        elif old != new:
            old, new = (reprlib.repr(x) if isinstance(x, list) else x for x in (old, new))
            yield f"{name} is {old} there and {new} here"
