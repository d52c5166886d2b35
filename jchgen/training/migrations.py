"""A run's header as today's format has it. Stored files are never rewritten."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from jchgen.base.settings import as_json
from jchgen.radio.panels import Site

if TYPE_CHECKING:
    from jchgen.training.run_folder import RunHeader

FORMAT_VERSION = 4
RENAMED_KINDS = {"direct": "wiener", "rollout": "autoregressive"}


def upgraded(header: "RunHeader") -> "RunHeader":
    if header.format_version < 2 and header.task == "site":
        # It knew only single polarisation, half-wavelength spacing and our antenna order.
        site = TypeAdapter(Site).validate_python(header.data["site"])
        header = replace(header, data=header.data | {"site": as_json(site)})
    if header.format_version < 4:
        header = replace(header, config=header.config | {"kind": _kind_before_4(header)})
    return header


def _kind_before_4(header: "RunHeader") -> str:
    """A site's config had none, and only its network told the families apart."""
    if header.task == "forecast":
        return RENAMED_KINDS[header.config["kind"]]
    return "paths" if header.config["network"]["kind"] == "paths" else "flow"
