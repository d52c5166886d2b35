"""Scores with 95% intervals, from resampling the test rows.

A score is written once, over `Averages`. A `Bootstrap` then gives it for all resamples at once.
Rows that depend on each other, as the points of one walk do, share a unit and are drawn together.
"""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse
from scipy.special import ndtr, ndtri, stdtrit

from jchgen.base.errors import UserError

CONFIDENCE, RESAMPLES = 0.95, 1000
# More units are pooled at random into this many. That keeps the variance of a mean.
MOST_POOLS = 256
FEWEST_UNITS = 5
DISTRIBUTION_BINS = 64
# In standard errors. Of all the bins, chance seldom takes one so far.
CLEAR_GAP = 3.3

Units = Integer[np.ndarray, " rows"]
Interval = tuple[float, float]


class Averages:
    """Over the first axis of their input, which is the rows."""

    def mean(self, values: Float[np.ndarray, "rows ..."]) -> Any:
        return values.mean(axis=0)

    def grand_mean(self, values: Float[np.ndarray, "rows ..."]) -> Any:
        return self.mean(values.reshape(len(values), -1).mean(axis=1))

    def quantile(self, values: Float[np.ndarray, "rows ..."], level: float) -> Any:
        return np.quantile(values, level)

    def share_below(self, values: Float[np.ndarray, " rows"], bound: Any) -> Any:
        return np.mean(values < bound)

    def size(self, gaps: Float[np.ndarray, "rows k"], norm: Callable[[Any], Any]) -> Any:
        """The norm of the mean gap. `norm` takes the last axis."""
        return norm(self.mean(gaps))

    def wasserstein(
        self, a: Float[np.ndarray, "rows ..."], b: Float[np.ndarray, "rows ..."]
    ) -> Any:
        from scipy.stats import wasserstein_distance  # slow to import

        return wasserstein_distance(a.ravel(), b.ravel())


EXACT = Averages()


class Bootstrap(Averages):
    """Each result has a new first axis: the sample itself, the resamples, and the jackknife's."""

    def __init__(self, units: Units) -> None:
        distinct, unit = np.unique(units, return_inverse=True)
        self._pool = np.random.default_rng(0).permutation(len(distinct))[unit] % MOST_POOLS
        self._members = sparse.csr_array((np.ones(len(unit)), (self._pool, np.arange(len(unit)))))
        counts = _counts(self._members.shape[0])
        self._weights = counts / (counts @ np.bincount(self._pool))[:, None]

    def mean(self, values: Float[np.ndarray, "rows ..."]) -> Any:
        means = self._weights @ (self._members @ values.reshape(len(values), -1))
        return means.reshape(-1, *values.shape[1:])

    def quantile(self, values: Float[np.ndarray, "rows ..."], level: float) -> Any:
        """By Woodruff's method: from how the share below the sample's quantile varies."""
        ordered = np.sort(values, axis=None)
        below = self.grand_mean(values <= np.quantile(ordered, level))
        return np.interp(level + below[0] - below, np.linspace(0, 1, len(ordered)), ordered)

    def share_below(self, values: Float[np.ndarray, " rows"], bound: Any) -> Any:
        return (self._weights[:, self._pool] * (values < bound[:, None])).sum(axis=1)

    def size(self, gaps: Float[np.ndarray, "rows k"], norm: Callable[[Any], Any]) -> Any:
        """Resamples of a norm near 0 are all too large, so its error is taken to go either way.

        As Fang and Santos propose, gaps that may be chance count as 0 in that error.
        """
        means = self.mean(gaps)
        found, errors = means[0], means - means[0]
        side = np.where(norm(found + errors) >= norm(found - errors), 1, -1)
        if not found.any():
            side[::2] = -1
        clear = np.where(abs(found) > CLEAR_GAP * errors[:RESAMPLES].std(axis=0), found, 0)
        return norm(found) + side * abs(norm(clear + errors) - norm(clear))

    def wasserstein(
        self, a: Float[np.ndarray, "rows ..."], b: Float[np.ndarray, "rows ..."]
    ) -> Any:
        edges = np.quantile(np.append(a, b), np.linspace(0, 1, DISTRIBUTION_BINS + 1))
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        return self.size(_below(a, middles) - _below(b, middles), lambda x: abs(x) @ widths)


class Scores(dict[str, Any]):
    """Each score's value by its name. `intervals` has the low and high end of its 95% interval."""

    _least = 0.0
    """Of a distance between distributions."""

    def __init__(
        self, values: dict[str, Any], errors: dict[str, np.ndarray] | None = None, units: int = 0
    ) -> None:
        super().__init__(values)
        self._errors, self.units = errors or {}, units

    @classmethod
    def of(cls, summarise: Callable[[Averages], dict[str, Any]], units: Units) -> Self:
        values, count = {k: float(x) for k, x in summarise(EXACT).items()}, len(np.unique(units))
        if count < FEWEST_UNITS:
            return cls(values, {}, count)
        with np.errstate(all="ignore"):  # a resample may lack a frame
            return cls(values, {k: x - x[0] for k, x in summarise(Bootstrap(units)).items()}, count)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """Empty if there are too few rows."""
        ends = {name: np.add(self[name], _margins(x)) for name, x in self._errors.items()}
        for name in filter(_is_a_distance, ends):
            ends[name] = np.maximum(ends[name], self._least)
        return {name: (float(low), float(high)) for name, (low, high) in ends.items()}

    def joined(self, other: dict[str, Any]) -> "Scores":
        errors = self._errors | getattr(other, "_errors", {})
        return Scores({**self, **other}, errors, self.units)

    def only(self, names: Mapping[str, str]) -> "Scores":
        """Those of `names` that it has, each under the name that is given there."""
        values = {new: self[old] for old, new in names.items() if old in self}
        errors = {new: self._errors[old] for old, new in names.items() if old in self._errors}
        return Scores(values, errors, self.units)

    def minus(self, other: "Scores") -> "Scores":
        """The differences from another method's scores on the same rows, which are paired."""
        difference = Scores.sum([(1, self), (-1, other)])
        difference._least = -np.inf
        return difference

    @staticmethod
    def sum(terms: list[tuple[float, "Scores"]]) -> "Scores":
        """Weighted, of the scores that all have."""
        (_, first), all_of = terms[0], [scores for _, scores in terms]
        if any(each.units != first.units for each in all_of):
            raise UserError("These scores are not of the same rows, and so cannot be paired.")
        names = [k for k in first if all(isinstance(each.get(k), float) for each in all_of)]
        return Scores(
            {k: sum(weight * x[k] for weight, x in terms) for k in names},
            {
                k: np.sum([weight * x._errors[k] for weight, x in terms], axis=0)
                for k in names
                if k in first._errors
            },
            first.units,
        )


def _is_a_distance(name: str) -> bool:
    return name.endswith(("_w1", "_gap"))


@cache
def _counts(pools: int) -> Float[np.ndarray, "samples pools"]:
    """The same for every method, which pairs their resamples."""
    drawn = np.random.default_rng(0).multinomial(pools, np.full(pools, 1 / pools), RESAMPLES)
    return np.vstack([np.ones(pools), drawn, 1 - np.eye(pools)])


def _below(values: np.ndarray, bounds: Float[np.ndarray, " k"]) -> Float[np.ndarray, "rows k"]:
    bins = bounds.searchsorted(values.reshape(len(values), -1))
    cells = bins + (len(bounds) + 1) * np.arange(len(bins))[:, None]
    counts = np.bincount(cells.ravel(), minlength=len(bins) * (len(bounds) + 1))
    return counts.reshape(len(bins), -1).cumsum(axis=1)[:, :-1] / bins.shape[1]


def _margins(errors: Float[np.ndarray, " samples"]) -> Any:
    """Efron's BCa, widened by Student's t as Hesterberg does for few units."""
    pools = len(errors) - 1 - RESAMPLES
    resampled, left_out = (x[np.isfinite(x)] for x in np.split(errors[1:], [RESAMPLES]))
    influence = left_out.mean() - left_out
    skew = (influence**3).sum() / (6 * (influence**2).sum() ** 1.5 + 1e-300)
    bias = ndtri(np.clip(0.5 - np.sign(resampled).mean() / 2, 0.1, 0.9))
    reach = stdtrit(pools - 1, (1 + CONFIDENCE) / 2) * (pools / (pools - 1)) ** 0.5
    ends = bias + np.array([-reach, reach])
    low, high = np.quantile(resampled, ndtr(bias + ends / np.maximum(1 - skew * ends, 0.1)))
    return min(low, 0), max(high, 0)
