"""A run's header as today's format has it. Stored files are never rewritten."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from jchgen.base.settings import as_json
from jchgen.radio.panels import Site

if TYPE_CHECKING:
    from jchgen.training.run_folder import RunHeader

FORMAT_VERSION = 3


def upgraded(header: "RunHeader") -> "RunHeader":
    if header.format_version < 2 and header.task == "site":
        # It knew only single polarisation, half-wavelength spacing and our antenna order.
        site = TypeAdapter(Site).validate_python(header.data["site"])
        header = replace(header, data=header.data | {"site": as_json(site)})
    return header
