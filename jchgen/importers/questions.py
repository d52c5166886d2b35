"""Questions for a file that leaves something open, with the likely answers first.

Nothing here decides: any antenna order is a unitary transform, so a wrong guess would go unseen.
The right one packs a channel's power into the fewest beams, which is what ranks the answers.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Complex
from scipy.special import entr

from jchgen.base.errors import UserError
from jchgen.importers.named_array import NamedArray
from jchgen.radio.antenna_order import NAMED_ORDERS, numbering
from jchgen.radio.panels import MAX_ANTENNAS, OUR_ORDER, Panel

PROBED_USERS = 128
PROBED_SLABS = 16
MOST_SHOWN = 6
MOST_AXES = 6
OVERSAMPLING = 3
LINEAR_ADVANTAGE = 0.8

Vectors = Complex[np.ndarray, "n antennas"]
"""Channels across one panel, in the file's order."""


def only(signal: NamedArray, *kept: str) -> NamedArray:
    """With one index picked along all other axes than the users and `kept`."""
    others = {*signal.axes} - {"user", "complex", *kept}
    # The subcarriers in the middle and at the edges of a band are often left empty.
    fixed = {name: signal.size(name) // (4 if name == "subcarrier" else 2) for name in others}
    return replace(signal, picks=fixed | signal.picks)


def probe(signal: NamedArray, side: str) -> Vectors:
    """Some users that have a path, scaled to a peak of 1, along the axis `side`."""
    single, slabs, found = only(signal, side), signal.slabs, []
    for users in slabs[:: math.ceil(len(slabs) / PROBED_SLABS)]:
        vectors = single.read(users, side)
        found.append(vectors[np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)])
        if sum(map(len, found)) >= PROBED_USERS // 2:  # a slab holds few wideband users
            break
    vectors = np.concatenate(found)
    vectors = vectors[:: max(len(vectors) // PROBED_USERS, 1)].astype(np.complex128)
    return vectors / abs(vectors).max(axis=1, keepdims=True)


def on_grid(
    vectors: Vectors, panel: Panel, order: str
) -> Complex[np.ndarray, "n polarisations columns rows"]:
    ours = vectors[:, np.argsort(numbering(panel, order))]
    return ours.reshape(len(vectors), panel.polarisations, panel.columns, panel.rows)


def effective_beams(vectors: Vectors, panel: Panel, order: str) -> float:
    """How many beams hold a typical user's power. A plane wave has about 1."""
    if not len(vectors):
        return math.nan
    grids = on_grid(vectors, panel, order)
    # Oversampled, or the score would depend on how far a path lies from the middle of a beam.
    fine = [OVERSAMPLING * n if n > 1 else 1 for n in grids.shape[2:]]

    def entropy(grids: np.ndarray) -> float:
        power = (abs(np.fft.fft2(grids, fine)) ** 2).sum(axis=1)
        return entr(power / power.sum(axis=(1, 2), keepdims=True)).sum(axis=(1, 2)).mean()

    # A linear array's waves also fit every panel that it can be folded into, up to 15% better.
    folding = LINEAR_ADVANTAGE if min(panel.rows, panel.columns) == 1 else 1
    return float(np.exp(entropy(grids) - entropy(np.ones_like(grids[:1]))) * folding)


def panel_question(
    signal: NamedArray,
    side: str,
    known: Panel | None,
    polarisations: int,
    orders: list[str],
    rank: bool,
) -> UserError:
    """Ask for the shape of a panel, the antenna order, or both."""
    vectors = probe(signal, side) if rank else np.empty((0, signal.size(side)))
    panels = [known] if known else panels_of(signal.size(side), polarisations)
    answers = {}
    for panel, order in arrangements(panels, orders):
        words = [] if known else [f"--{side}-panel {panel.rows} {panel.columns}"]
        words += [f"--antenna-order {order}"] if len(orders) > 1 else []
        answers[" ".join(words)] = effective_beams(vectors, panel, order)
    unknown = ["shape"] * (not known) + ["antenna order"] * (len(orders) > 1)
    return UserError(
        f"{signal} has {signal.size(side)} {side.upper()} antennas, and the file does not give "
        f"their {' or '.join(unknown)}. {_ranked(answers)}\nChoices with equal scores are "
        "mirrored or turned, which only the file's source can tell apart."
        + (f" For dual polarisation, add --{side}-polarisations 2." if polarisations == 1 else "")
    )


def possible_axes(signal: NamedArray, sizes: dict[str, int | None]) -> list[tuple[str, ...]]:
    """Each naming of a site's axes that has these `sizes` of user, ue and bs, where known."""
    shape = signal.parts[0].shape
    long = [at for at, n in enumerate(shape) if n > 1]
    if len(long) > MOST_AXES:
        return []
    real = len(signal.parts) == 1 and signal.parts[0].dtype.kind != "c"
    wanted = sizes | ({"complex": 2} if real else {})
    found = []
    for places in itertools.product([*long, None], repeat=len(wanted)):
        taken = {at: name for at, name in zip(places, wanted, strict=True) if at is not None}
        spare = iter(("subcarrier", "transmitter", "time", *["draw"] * len(shape)))
        axes = tuple(
            taken.get(at) or (next(spare) if at in long else "time") for at in range(len(shape))
        )
        named = replace(signal, axes=axes)
        fits = all(size in (None, named.size(name)) for name, size in wanted.items())
        fits &= len(taken) == sum(at is not None for at in places)
        fits &= max(named.size("ue"), named.size("bs")) <= MAX_ANTENNAS
        # Without a size to go by, a panel is left out only if no axis remains for it.
        spares = len(long) - len(taken)
        fits &= not any(
            size is None and name not in taken.values() and (spares or name != "ue")
            for name, size in wanted.items()
        )
        found += [axes] if fits else []
    return found


def axes_question(signal: NamedArray, candidates: list[tuple[str, ...]]) -> UserError:
    answers = {}
    for axes in candidates[: 8 * MOST_SHOWN]:
        named = replace(signal, axes=axes)
        answers[f"--axes {' '.join(axes)}"] = _fewest_beams(named) / named.size("bs")
    return UserError(
        f"{signal} has shape {signal.parts[0].shape}, and the file does not name its axes. "
        + (
            _ranked(answers, "the share of BS beams that hold the power")
            if answers
            else "Name them with --axes, such as --axes user ue bs, or give --format. Check the "
            "number of positions and the panels, as no axes fit them."
        )
    )


def index_question(signal: NamedArray, axis: str, rank: bool) -> UserError:
    """Ask which subcarrier, transmitter or time step to read."""
    count = signal.size(axis)
    offered = range(count) if count <= MOST_SHOWN else (count // 2, 0, count - 1)
    answers = dict.fromkeys((f"--{axis} {at}" for at in offered), math.nan)
    if rank and signal.size("bs") <= MAX_ANTENNAS:
        for at in offered:
            answers[f"--{axis} {at}"] = _fewest_beams(signal.picking(**{axis: at}))
    of_all = "To read all, give --subcarrier-spacing-hz or --subcarriers-hz. "
    return UserError(
        f"{signal} has {count} along its axis `{axis}`. {of_all * (axis == 'subcarrier')}To read "
        f"one, give --{axis}, from 0 to {count - 1}. {_ranked(answers)}"
    )


def _fewest_beams(signal: NamedArray) -> float:
    """On whichever BS panel fits best."""
    vectors = probe(signal, "bs")
    return min(effective_beams(vectors, x, OUR_ORDER) for x in panels_of(signal.size("bs"), 1))


def panels_of(antennas: int, polarisations: int) -> list[Panel]:
    places = antennas // polarisations
    return [
        Panel(rows, places // rows, polarisations)
        for rows in range(1, places + 1)
        if places % rows == 0
    ]


def arrangements(panels: Iterable[Panel], orders: list[str]) -> Iterator[tuple[Panel, str]]:
    for panel in panels:
        seen = {tuple(numbering(panel, order)): order for order in reversed(orders)}
        yield from ((panel, order) for order in dict.fromkeys(orders) if order in seen.values())


def orders_agree(panel: Panel) -> bool:
    """Whether the order cannot matter, as in a horizontal linear array."""
    return len({tuple(numbering(panel, name)) for name in NAMED_ORDERS}) == 1


def _ranked(answers: dict[str, float], score: str = "the beams that hold the power") -> str:
    if all(map(math.isnan, answers.values())):
        return "Choose from:" + "".join(
            f"\n  {answer}" for answer in list(answers)[: 2 * MOST_SHOWN]
        )
    ranked = sorted(answers, key=lambda answer: round(np.nan_to_num(answers[answer], nan=1e9), 4))
    lines = [f"\n  {answers[answer]:6.2f}  {answer}" for answer in ranked[:MOST_SHOWN]]
    return f"Likely choices, sparsest first, by {score}:" + "".join(lines)
