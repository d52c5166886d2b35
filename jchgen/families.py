"""The model families of both tasks, by the `kind` of their configs."""

import pkgutil
from typing import Any

from jchgen.base.errors import UserError

# By name, so that a command imports only the family that it uses.
FAMILIES = {
    "twin": "jchgen.site.twin.family:TwinFamily",
    "paths": "jchgen.site.twin.tuned:PathFamily",
    "flow": "jchgen.site.flow:FlowFamily",
    "any_link": "jchgen.forecast.any_link.family:AnyLinkFamily",
    "wiener": "jchgen.forecast.wiener:WienerFamily",
    "autoregressive": "jchgen.forecast.autoregressive:AutoregressiveFamily",
}


def family_of(kind: str) -> Any:
    """A subclass of `SiteFamily` or of `ForecastFamily`."""
    if kind not in FAMILIES:
        raise UserError(
            f"The config's kind is '{kind}', and this jchgen has {', '.join(FAMILIES)}. "
            "Upgrade jchgen, or list a family of your own in jchgen/families.py."
        )
    return pkgutil.resolve_name(FAMILIES[kind])
