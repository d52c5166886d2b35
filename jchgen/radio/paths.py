"""A channel is a sum of paths, and `response` makes that sum, in NumPy or in JAX.

Signs are Sionna's. A path of delay τ, Doppler shift ν and direction d at a panel contributes
exp(2πj·(ν·t − f·τ + d·r)) at the time t, the offset f and the antenna that is r wavelengths from
the panel's centre.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jchgen.radio import turns
from jchgen.radio.fusion import stored
from jchgen.radio.panels import Panel, Panels

# Longer rows of evenly spaced phases are made as products, which saves most of their sines.
MOST_PLAIN_PHASES = 8
MOST_UNROLLED_PATHS = 64


class Paths(NamedTuple):
    """A direction points away from its panel, in the panel's own axes.

    A panel sees only y and z of it. Where no more is known, x is 0.
    """

    gains: Complex[Any, "*batch paths ue_polarisations bs_polarisations"]
    """At the carrier and the time 0, between the panels' centres."""
    arrivals: Float[Any, "*batch paths 3"]
    departures: Float[Any, "*batch paths 3"]
    delays_s: Float[Any, "*batch taps"] | None = None
    """One for each path, or for each of equal runs of them, like the rays of a cluster."""
    dopplers_hz: Float[Any, "*batch paths"] | None = None

    @classmethod
    def seen_at(
        cls,
        frequencies: Float[Any, "*batch paths 4"],
        gains: Complex[Any, "*batch paths pairs"],
        panels: Panels,
    ) -> "Paths":
        """The paths that have these `spatial_frequencies`."""
        xp, (ue, bs) = frequencies.__array_namespace__(), panels
        ue_y, ue_z, bs_y, bs_z = (
            frequencies[..., n] / x for n, x in enumerate(frequency_steps(panels))
        )
        unseen = xp.zeros_like(ue_y)
        return cls(
            gains.reshape(*gains.shape[:-1], ue.polarisations, bs.polarisations),
            xp.stack([unseen, ue_y, ue_z], axis=-1),
            xp.stack([unseen, bs_y, bs_z], axis=-1),
        )

    def spatial_frequencies(self, panels: Panels) -> Float[Any, "*batch paths 4"]:
        """Radians from one antenna to the next, along the UE's columns and rows, then the BS's."""
        cosines = [end[..., axis] for end in (self.arrivals, self.departures) for axis in (1, 2)]
        each = [
            cosine * step for cosine, step in zip(cosines, frequency_steps(panels), strict=True)
        ]
        return self.gains.__array_namespace__().stack(each, axis=-1)


def response(
    paths: Paths,
    panels: Panels,
    subcarriers_hz: Float[Any, " subcarriers"] | None = None,
    times_s: Float[Any, " times"] | None = None,
) -> Complex[Any, "..."]:
    """The channel, as [*batch, times, ue, bs, subcarriers]. Subcarriers count from the carrier.

    Without subcarriers it is at the carrier, and without times at the time 0. It then lacks that
    axis, and the paths need no delays or no Doppler shifts. The result is of the paths' library
    and precision. Evenly spaced subcarriers and times are fastest as NumPy arrays.
    """
    *batch, count = paths.arrivals.shape[:-1]
    if subcarriers_hz is not None and times_s is None and _suits_a_real_product(paths):
        return _as_a_real_product(paths, panels, subcarriers_hz)
    if count == 1:  # XLA fuses a lone path into its consumer, where products of lines are slow
        ue, bs = map(_plane_wave, panels, (paths.arrivals, paths.departures))
    else:
        ue, bs = steering_vectors(panels, paths.spatial_frequencies(panels))
    shape = [panel.size for panel in panels]
    # A path's channel is the outer product of `bs` and all of its other factors.
    others = _flat(paths.gains[..., :, None, :] * ue[..., None, :, None], 3)
    if times_s is not None:
        assert paths.dopplers_hz is not None
        others = _outer(_phasors(2 * np.pi * paths.dopplers_hz, times_s), others)
        shape.insert(0, len(times_s))
    if subcarriers_hz is None:
        return _sum_over_paths(others, bs).reshape(*batch, *shape)
    assert paths.delays_s is not None
    taps = paths.delays_s.shape[-1]
    if taps == count > 0:
        others, bs = stored(others), stored(bs)
    others, bs = (x.reshape(*batch, taps, count // (taps or 1), x.shape[-1]) for x in (others, bs))
    # One product for each time: BLAS would start threads for a large one, which costs more.
    each_time = math.prod(shape[:-2]), math.prod(shape[-2:])
    by_tap = _flat(_product(others.mT, bs), 2).mT.reshape(*batch, *each_time, taps)
    channels = frequency_response(by_tap, paths.delays_s[..., None, :], subcarriers_hz)
    return channels.reshape(*batch, *shape, len(subcarriers_hz))


def _suits_a_real_product(paths: Paths) -> bool:
    """An accelerator multiplies complex numbers well, and then writes half as many bytes."""
    gains, delays_s = paths.gains, paths.delays_s
    own_delays = delays_s is not None and delays_s.shape == paths.arrivals.shape[:-1]
    return (
        _backend(gains) == "cpu" and gains.dtype == np.complex64 and own_delays and gains.size > 0
    )


def _backend(values: Any) -> str:
    if values.__array_namespace__() is np:
        return "numpy"
    import jax

    return jax.default_backend()


def _as_a_real_product(paths: Paths, panels: Panels, subcarriers_hz: Any) -> Any:
    """`response` at one instant, in real parts, as XLA vectorises nothing complex.

    Opposite places have conjugate phases. So cosines and sines at half of them give all.
    """
    from jax import lax

    xp, (*batch, count) = paths.gains.__array_namespace__(), paths.arrivals.shape[:-1]
    gains = _flat(paths.gains, 2).reshape(-1, count, math.prod(paths.gains.shape[-2:])).mT
    lines = [x[..., axis] for x in (paths.arrivals, paths.departures) for axis in (1, 2)]
    lines = xp.stack([*lines, paths.delays_s], axis=-2).reshape(-1, 5, count)
    lines, real, imag = stored((lines.astype(np.float32), gains.real, gains.imag))

    sizes = [panel.rows * panel.columns for panel in panels]
    half = -(-math.prod(sizes) // 2)
    ue, bs = np.tile(np.indices(sizes).reshape(2, -1)[:, :half], 2)
    places = np.hstack([panels.ue.offsets()[ue, 1:], panels.bs.offsets()[bs, 1:]])
    at = np.repeat(np.float32([0.25, 0]), half)[None, :, None] + sum(
        lines[:, n, None] * x[None, :, None] for n, x in enumerate(np.float32(places.T))
    )
    delayed = -lines[:, 4, :, None] * xp.asarray(subcarriers_hz, np.float32)[None, None]
    cos, sin = turns.cosine(delayed)[:, None], turns.sine(delayed)[:, None]
    real, imag = real[..., None], imag[..., None]
    spatial = turns.sine(at)[:, None]
    real, imag = (_product(spatial, x) for x in (real * cos - imag * sin, real * sin + imag * cos))
    (a, b), (c, d) = (xp.split(x, 2, axis=2) for x in (real, imag))
    opposite = lax.complex(a + d, c - b)[:, :, : math.prod(sizes) - half][:, :, ::-1]
    made = xp.concatenate([lax.complex(a - d, c + b), opposite], axis=2)
    made = made.reshape(len(made), *paths.gains.shape[-2:], *sizes, -1).swapaxes(2, 3)
    return made.reshape(*batch, *(panel.size for panel in panels), -1)


def frequency_response(
    gains: Complex[Any, "*batch entries taps"],
    delays_s: Float[Any, "*#batch taps"],
    subcarriers_hz: Float[Any, " subcarriers"],
) -> Complex[Any, "*batch entries subcarriers"]:
    """The last step of `response`, for taps that are known at each antenna: Sionna's (a, tau)."""
    return _product(gains, _phasors(-2 * np.pi * delays_s, subcarriers_hz).astype(gains.dtype))


def gram(
    paths: Paths, panels: Panels, subcarriers_hz: Float[Any, " subcarriers"]
) -> Complex[Any, "*batch paths paths"]:
    """The mean product of one path's conjugate channel with another's, both at unit gain."""
    assert paths.delays_s is not None
    overlaps, turn = _overlaps(paths, panels, subcarriers_hz)
    return overlaps * (turn[..., :, None].conj() * turn[..., None, :])


def mean_power(
    paths: Paths, panels: Panels, subcarriers_hz: Float[Any, " subcarriers"]
) -> Float[Any, "*batch"]:
    """Of their `response`, without making it."""
    overlaps, turn = _overlaps(paths, panels, subcarriers_hz)
    gains = _flat(paths.gains, 2) * turn[..., None]
    if overlaps.dtype.kind == "f":
        gains = gains.__array_namespace__().concatenate([gains.real, gains.imag], axis=-1)
    overlaps, gains = stored((overlaps, gains))
    power = (gains.conj() * _product(overlaps, gains)).real.sum(axis=(-2, -1))
    return power / math.prod(paths.gains.shape[-2:])


def _overlaps(paths: Paths, panels: Panels, subcarriers_hz: Any) -> tuple[Any, Any]:
    """`gram` about the middle of the band, which is real if that is even; and each path's phase."""
    assert paths.delays_s is not None
    along, delays_s = stored((paths.spatial_frequencies(panels).mT / (2 * np.pi), paths.delays_s))
    spatial = math.prod(_dirichlet(along[..., n, :], x) for n, x in enumerate(panels.grid))
    count, middle_hz = len(subcarriers_hz), float(subcarriers_hz.mean())
    if count > 1 and _is_even(subcarriers_hz):
        by_tone = _dirichlet(delays_s * float(np.diff(subcarriers_hz).mean()), count)
    else:
        tones = stored(_phasors(-2 * np.pi * delays_s, subcarriers_hz - middle_hz))
        by_tone = _product(tones.conj(), tones.mT) / count
    return spatial * by_tone, turns.phasor(-middle_hz * delays_s)


def _dirichlet(steps: Float[Any, "*batch paths"], count: int) -> Any:
    """The mean product of each two waves over `count` points about 0. `steps` are in turns."""
    xp, gap = steps.__array_namespace__(), steps[..., :, None] - steps[..., None, :]
    if count < 3:
        return turns.cosine(gap / 2) if count == 2 else 1.0
    whole = xp.round(gap)
    half = (gap - whole) / 2 + 1e-12
    ratio = turns.sine(count * half) / (count * turns.sine(half))
    return ratio if count % 2 else ratio * (1 - 4 * abs(whole / 2 - xp.round(whole / 2)))


def to_sionna(
    paths: Paths, panels: Panels
) -> tuple[Complex[Any, "rows 1 ue 1 bs paths 1"], Float[Any, "rows 1 1 paths"]]:
    """Sionna's (a, tau), for one receiver, one transmitter and one instant in each row."""
    assert paths.delays_s is not None
    count = paths.delays_s.shape[-1]
    alone = (x.reshape(-1, count, 1, *x.shape[paths.delays_s.ndim :]) for x in paths[:3])
    each = response(Paths(*alone), panels).transpose(0, 2, 3, 1)
    return each[:, None, :, None, :, :, None], paths.delays_s.reshape(-1, 1, 1, count)


def steering_vectors(
    panels: Panels, frequencies: Float[Any, "*batch 4"]
) -> tuple[Complex[Any, "*batch ue_places"], Complex[Any, "*batch bs_places"]]:
    """Of both panels for these spatial frequencies, with the phase 0 at their centres."""
    lines = [
        _phasors(frequencies[..., axis], np.arange(count) - (count - 1) / 2)
        for axis, count in enumerate(panels.grid)
    ]
    return _outer(*lines[:2]), _outer(*lines[2:])


def frequency_steps(panels: Panels) -> list[float]:
    """The spatial frequencies of a unit direction cosine. Rows count downward."""
    return [2 * np.pi * x for panel in panels for x in (panel.spacing[1], -panel.spacing[0])]


def _plane_wave(panel: Panel, direction: Float[Any, "*batch 3"]) -> Complex[Any, "*batch places"]:
    _, y, z = 2 * np.pi * panel.offsets()[: panel.rows * panel.columns].T
    return _phasor(_outer_phases(direction[..., 1], y) + _outer_phases(direction[..., 2], z))


def _phasors(
    rates: Float[Any, "*batch"], points: Float[Any, " points"]
) -> Complex[Any, "*batch points"]:
    """exp(j·rate·point), in the precision of `rates`."""
    sines_are_cheap = _backend(rates) not in ("numpy", "cpu")
    if sines_are_cheap or len(points) <= MOST_PLAIN_PHASES or not _is_even(points):
        return _phasor(_outer_phases(rates, points))
    side = math.ceil(len(points) ** 0.5)
    factors = [
        _phasor(_outer_phases(rates, x)) for x in (points[::side], points[:side] - points[0])
    ]
    if rates.__array_namespace__() is not np:
        from jax.lax import optimization_barrier

        factors = optimization_barrier(factors)  # or fusion computes them anew for each product
    return _outer(*factors)[..., : len(points)]


def _is_even(points: Float[Any, " points"]) -> bool:
    """Of two or more, which must be known before the program runs."""
    known = isinstance(points, np.ndarray)
    return known and bool(np.ptp(np.diff(points)) <= 1e-12 * np.ptp(points))


def _outer_phases(rates: Any, points: Any) -> Any:
    return rates[..., None] * points.astype(rates.dtype).reshape((1,) * rates.ndim + (-1,))


def _phasor(phases: Any) -> Any:
    return turns.phasor(phases * (0.5 / np.pi))


def _sum_over_paths(
    left: Complex[Any, "*batch paths m"], right: Complex[Any, "*batch paths n"]
) -> Complex[Any, "*batch m n"]:
    if isinstance(left, np.ndarray) or not 0 < left.shape[-2] <= MOST_UNROLLED_PATHS:
        return _product(left.mT, right)
    from jax import lax

    # In real parts, and path by path: XLA vectorises neither complex nor tiny matrix products.
    parts = left.real, left.imag, right.real, right.imag
    real = imag = 0
    for path in range(left.shape[-2]):
        a, b = (x[..., path, :, None] for x in parts[:2])
        c, d = (x[..., path, None, :] for x in parts[2:])
        real += a * c - b * d
        imag += a * d + b * c
    return lax.complex(real, imag)


def _product(left: Any, right: Any) -> Any:
    """The matrix product, which a GPU must not round to TF32."""
    if left.shape[-1] == 1:
        return left * right
    xp = left.__array_namespace__()
    return left @ right if xp is np else xp.matmul(left, right, precision="highest")


def _outer(slow: Any, fast: Any) -> Any:
    return _flat(slow[..., :, None] * fast[..., None, :], 2)


def _flat(values: Any, axes: int) -> Any:
    """With its last `axes` as one."""
    return values.reshape(*values.shape[:-axes], math.prod(values.shape[-axes:]))
