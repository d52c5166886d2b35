"""CSI sequences and site channels from the 3GPP TR 38.901 models of Sionna PHY."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float

from jchgen.base.errors import UserError, install_command
from jchgen.radio.panels import Panel, Site
from jchgen.radio.paths import frequency_response
from jchgen.simulate.link import Link

try:
    import torch
    from sionna import phy
    from sionna.phy.channel import tr38901
except ImportError as error:
    raise UserError(f"3GPP channels need Sionna PHY ({error}). {install_command('phy')}") from error

# Sionna holds every ray at every antenna and frame at once.
VALUES_PER_CALL = 2**14
# Of TR 38.901. Our own CDL has its tables.
RELEASE = "16.1"
# So that a seed gives the same channels with and without a GPU.
DEVICE = "cpu"

Sequences = Complex[np.ndarray, "count frames antennas subcarriers"]


def sequences(
    model: str, link: Link, count: int, frames: int, rng: np.random.Generator
) -> Sequences:
    """`model` is a CDL profile's letter, UMi or UMa. There is no path loss."""
    phy.config.seed = int(rng.integers(2**31))
    batch = max(VALUES_PER_CALL // (frames * link.panels.bs.size), 1)
    parts = []
    for size in np.diff([*range(0, count, batch), count]).tolist():
        if model in ("UMi", "UMa"):
            gains, delays = _urban(model, link, size)(frames, 1 / link.frame_period_s)
        else:
            gains, delays = _cdl(model, link)(size, frames, 1 / link.frame_period_s)
            # Sionna has one delay spread per call, and delays are proportional to it.
            delays = delays.numpy() * rng.uniform(*link.delay_spread_ns, (size, 1, 1, 1))
        # Sionna has summed each cluster's rays at every antenna and frame.
        taps = gains.numpy()[:, 0, 0, 0].transpose(0, 3, 1, 2)
        parts.append(
            frequency_response(taps, np.asarray(delays).astype(float)[:, 0], link.frequencies())
        )
    return np.concatenate(parts)


def site_channels(
    model: str,
    site: Site,
    bs_height: float,
    users: Float[np.ndarray, "n 3"],
    rng: np.random.Generator,
) -> tuple[Complex[np.ndarray, "n ue bs *subcarriers"], Bool[np.ndarray, " n"]]:
    """Independent outdoor channels, with path loss, and which have line of sight.

    The BS stands at (0, 0, `bs_height`).
    """
    phy.config.seed = int(rng.integers(2**31))

    def each(vector: Any) -> Any:
        return torch.tensor(np.broadcast_to(vector, users.shape)[:, None], dtype=torch.float32)

    channel = getattr(tr38901, model)(site.carrier_hz, "low", **_settings(site))
    # Sionna divides by the distance along the ground.
    beneath = np.linalg.norm(users[:, :2], axis=1, keepdims=True) < 1e-3
    channel.set_topology(
        ut_loc=each(users + beneath * np.array([2e-3, 0, 0])),
        bs_loc=each((0, 0, bs_height)),
        ut_orientations=each(0),
        bs_orientations=each(np.radians(site.bs_orientation_deg)),
        ut_velocities=each(0),
        in_state=torch.zeros((len(users), 1), dtype=torch.bool),
    )
    gains, delays = channel(1, 1.0)  # [n, 1, ue, 1, bs, paths, 1] and [n, 1, 1, paths]
    gains, los = gains.numpy()[:, 0, :, 0, :, :, 0], channel._scenario.los.numpy()[:, 0, 0]
    if site.subcarriers_hz is None:
        return gains.sum(axis=-1), los
    return frequency_response(gains, delays.numpy()[:, 0], np.array(site.subcarriers_hz)), los


def _settings(link: Link | Site) -> dict[str, Any]:
    def array(panel: Panel) -> Any:
        polarisation = ("dual", "cross") if panel.polarisations == 2 else ("single", "V")
        shape = panel.rows, panel.columns
        return tr38901.AntennaArray(
            *shape, *polarisation, "omni", link.carrier_hz, *panel.spacing, device=DEVICE
        )

    ue, bs = map(array, link.panels)
    return {
        "ut_array": ue,
        "bs_array": bs,
        "direction": "downlink",
        "spec_version": RELEASE,
        "device": DEVICE,
    }


@cache
def _cdl(profile: str, link: Link) -> Any:
    low, high = link.speed_m_per_s
    return tr38901.CDL(
        profile, 1e-9, link.carrier_hz, min_speed=low, max_speed=high, **_settings(link)
    )


def _urban(model: str, link: Link, users: int) -> Any:
    """Outdoor users, each dropped at random in a sector of its own."""
    channel = getattr(tr38901, model)(
        link.carrier_hz, "low", enable_pathloss=False, enable_shadow_fading=False, **_settings(link)
    )
    low, high = link.speed_m_per_s
    channel.set_topology(
        *phy.channel.gen_single_sector_topology(
            users,
            1,
            model.lower(),
            indoor_probability=0.0,
            min_ut_velocity=low,
            max_ut_velocity=high,
            device=DEVICE,
        )
    )
    return channel
