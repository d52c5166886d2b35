"""What the evaluations of both tasks share."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from jchgen.base.bootstrap import Scores
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns

MOST_GROUPS = 12
TIMED_CALLS = 9
TIMED_SECONDS = 0.5


def latency_ms(call: Callable[[], Any]) -> float:
    """The median time of a few calls that return NumPy arrays, after one that compiles."""
    call()
    seconds: list[float] = []
    while len(seconds) < TIMED_CALLS and sum(seconds) < TIMED_SECONDS:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1e3 * float(np.median(seconds))


def variants(takes_steps: Sequence[bool], steps: Sequence[int]) -> list[Sequence[int | None]]:
    """For each run, the step counts at which it is to be scored."""
    if steps and not any(takes_steps):
        raise UserError("--steps does not apply: no given run has sampler steps. Leave it out.")
    return [steps if steps and takes else [None] for takes in takes_steps]


class Name(NamedTuple):
    key: str
    """In metrics.json and the verdict."""
    label: str
    """In tables and figures."""
    method: str
    """The same for repeats, and for other training sizes."""

    @classmethod
    def plain(cls, name: str) -> "Name":
        return cls(name, name, name)

    def with_steps(self, steps: int | None, several: bool) -> "Name":
        return Name(*(f"{x}, {steps} steps" for x in self)) if steps and several else self


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A run, another tool's output or a baseline."""

    names: Name
    scores: dict[str, Scores]
    """For each case, such as a group of users or an SNR."""
    rows: Columns
    """Each test row's scores."""
    latency_ms: float | None
    group: int = 0
    """Those of one group come from the same training samples."""
    train_size: int | None = None

    @property
    def name(self) -> str:
        return self.names.key

    @property
    def label(self) -> str:
        return self.names.label


def names_of(paths: Sequence[Path], labels: Sequence[str]) -> list[Name]:
    """Without `labels`, the shortest ends of the paths that tell them apart. No method is named."""
    if labels and len(labels) != len(paths):
        raise UserError(
            f"--labels has {len(labels)}, and there are {len(paths)} runs and generated files. "
            "Give one for each, with the runs' first."
        )
    parts = [(x.with_suffix("") if x.is_file() else x).parts or (str(x),) for x in paths]
    ends = (["/".join(x[-count:]) for x in parts] for count in range(1, 2**8))
    short = next((x for x in ends if len(set(x)) == len(x)), list(map(str, paths)))
    if not labels:
        return [Name(str(path), label, "") for path, label in zip(paths, short, strict=True)]
    return [
        Name.plain(label) if labels.count(label) == 1 else Name(str(x), f"{label}, {end}", label)
        for x, end, label in zip(paths, short, labels, strict=True)
    ]


def with_methods(names: Sequence[Name], models: Sequence[Any]) -> list[Name]:
    """Runs without a label are of one method if their configs differ only in seed and size."""
    kinds = [replace(x.config, seed=0, split_seed=0, train_size=None) for x in models]

    def method(number: int) -> str:
        kind, family = kinds[number], models[number].name
        alone = all(x == kind for x, y in zip(kinds, models, strict=True) if y.name == family)
        return family if alone else names[kinds.index(kind)].label

    return [x._replace(method=x.method or method(number)) for number, x in enumerate(names)]


def groups_by(key: str, values: np.ndarray) -> dict[str, Bool[np.ndarray, " rows"]]:
    """One for each value; or four of equal size, if they are many different numbers."""
    distinct = np.unique(values)
    if len(distinct) <= MOST_GROUPS:
        unknown = values != values
        return {f"{key} = {x}": values == x if x == x else unknown for x in distinct}
    if values.dtype.kind not in "fiu":
        raise UserError(
            f"--group-by {key} has {len(distinct):,} texts. The limit is {MOST_GROUPS}."
        )
    known = np.isfinite(values)
    edges = np.unique(np.quantile(values[known], np.linspace(0, 1, 5)))
    digits = next(n for n in range(3, 18) if len({f"{x:.{n}g}" for x in edges}) == len(edges))
    part = np.where(known, edges[1:-1].searchsorted(values), -1)
    groups = {
        f"{key} {low:.{digits}g} to {high:.{digits}g}": part == number
        for number, (low, high) in enumerate(itertools.pairwise(edges))
    }
    return {name: x for name, x in (groups | {f"{key} = nan": ~known}).items() if x.any()}
