"""How each tool lays out its channels. A new tool is one entry here."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jchgen.base.errors import UserError
from jchgen.data.arrays import Arrays, listing
from jchgen.data.readers.stored_array import StoredArray

if TYPE_CHECKING:
    from jchgen.importers.flags import SequenceFlags


@dataclass(frozen=True)
class Format:
    variables: tuple[str, ...]
    """Names under which the channels are saved."""
    layouts: tuple[str, ...]
    """The axes that they may have."""
    antenna_order: str | None = None
    beside: tuple[str, ...] = ()
    """Arrays that tell this format from others of the same variable."""
    frames: str = "time"
    """The axis that holds the frames, if the data is read as sequences."""
    packed_channel: int | None = None
    """Where the channel is along the axis `packed`. The rest of that axis is the position."""
    positions_in_columns: bool = False
    in_beamspace: bool = False
    begins_at_carrier: bool = False
    """Whether its first subcarrier is at the carrier, and not its middle one."""
    keys: dict[str, str] = field(default_factory=dict)
    """Its names for keys of ours."""


FORMATS = {
    "jchgen": Format(
        ("channels",), ("user ue bs", "user draw ue bs"), "sionna", beside=("positions", "bs_panel")
    ),
    "deepmimo": Format(
        ("channel", "channels"),
        ("user ue bs subcarrier", "user ue bs subcarrier time"),
        antenna_order="deepmimo",
        beside=("rx_pos",),
        begins_at_carrier=True,
        keys={"bs_position": "tx_pos"},
    ),
    "sionna": Format(
        ("cfr",),
        ("user ue transmitter bs time subcarrier",),
        "sionna",
        keys={"subcarriers_hz": "frequencies"},
    ),
    "quadriga": Format(
        ("fr",),
        ("ue bs subcarrier user",),
        "quadriga",
        frames="user",
        positions_in_columns=True,
        begins_at_carrier=True,
    ),
    "cddim": Format(("H_set",), ("user ue bs",)),
    "paper": Format(
        ("combined_array",), ("user ue transmitter bs time subcarrier packed",), packed_channel=0
    ),
    "paper-3gpp": Format(
        ("ChanPos",), ("user receiver ue transmitter bs time subcarrier packed",), packed_channel=-1
    ),
    "paper-generated": Format(("channels",), ("user complex ue bs",), in_beamspace=True),
}
SEQUENCES = Format(
    ("csi",), ("user frame bs subcarrier", "frame bs subcarrier", "user draw frame bs subcarrier")
)
WIDEBAND = Format(("channels",), ("user ue bs subcarrier", "user draw ue bs subcarrier"))
UNKNOWN = Format(("channels",), ())


def recognise(
    where: str, arrays: Arrays, flags: "SequenceFlags"
) -> tuple[Format, list[StoredArray]]:
    """The file's format, and its channels: one array, or the real and the imaginary part."""
    if missing := [name for name in flags.variable if name not in arrays]:
        raise UserError(f"{where} has no array {missing[0]!r}. It has: {listing(arrays)}.")
    chosen = [arrays[name] for name in flags.variable]
    if flags.format == "jchgen" and "csi" in arrays:
        candidates = [SEQUENCES]
    elif flags.format:
        candidates = [FORMATS[flags.format]]
    else:
        candidates = [SEQUENCES, *FORMATS.values(), UNKNOWN]
    for candidate in candidates:
        for name in candidate.variables:
            if name not in arrays or flags.variable not in ((), (name,)):
                continue
            signal = arrays[name]
            if candidate.in_beamspace and not flags.format:
                if signal.dtype.kind == "f" and signal.shape[1:-2] == (2,) and not flags.axes:
                    raise UserError(
                        f"{signal} is real, and may be beams or antennas. For the site paper's "
                        "beams, give --format paper-generated. For antennas, give --axes user "
                        "complex ue bs."
                    )
            elif flags.format or all(other in arrays for other in candidate.beside):
                return candidate, [signal]
    if not chosen:
        of_complex = [array for array in arrays.values() if array.dtype.kind == "c"]
        chosen = of_complex or [array for array in arrays.values() if len(array.shape) > 2]
        if len(chosen) != 1:
            raise UserError(
                f"{where}: name the array of channels with --variable. It has: {listing(arrays)}."
            )
    return candidates[-1], chosen
