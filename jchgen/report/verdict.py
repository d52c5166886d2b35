"""When a difference is large enough to be called one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from jchgen.base.bootstrap import CONFIDENCE, Scores
from jchgen.report.measures import MEASURES
from jchgen.report.tables import Cell
from jchgen.training.scoring import Scored

FEWEST_JUDGED = 20
AS_WELL = "a simple baseline does as well"
BETTER_BASELINE = "a simple baseline does better"


def clear_sign(gains: ArrayLike, least: float) -> int:
    """1 or -1 if the mean of paired `gains` passes `least` and a one-sided t-test; otherwise 0."""
    values = np.asarray(gains, float)
    if len(values) < 2:
        return 0
    margin = stdtrit(len(values) - 1, CONFIDENCE) * values.std(ddof=1) / np.sqrt(len(values))
    return int(np.sign(values.mean())) if abs(values.mean()) > max(margin, least) else 0


def against_baseline(name: str, sign: int) -> str:
    """The opening words of a verdict."""
    if sign > 0:
        return f"{name} beats every simple baseline"
    return f"For {name}, {BETTER_BASELINE if sign else AS_WELL}"


def best_of[S: Scored](rivals: Sequence[S], case: str, key: str) -> S:
    having = (each for each in rivals if key in each.scores[case])
    return max(having, key=lambda each: MEASURES[key].better * each.scores[case][key])


def lead(ours: Scores, theirs: Scores, key: str) -> int:
    """1 or -1 if the interval of the paired difference is clear of 0, and that is large enough."""
    difference = ours.only({key: key}).minus(theirs)
    low, high = difference.intervals.get(key, (0, 0))
    clear = (low > 0 or high < 0) and abs(difference[key]) > MEASURES[key].least
    return int(np.sign(difference[key])) * MEASURES[key].better * clear


def figure(scores: Scores, key: str, interval: bool = False) -> str:
    value, doubt = Cell(scores[key], scores.intervals.get(key) if interval else None).parts()
    return " ".join(filter(None, (value, doubt, MEASURES[key].unit * (key != "crps"))))


def losses(
    run: Scored, rivals: Sequence[Scored], cases: Mapping[str, str], keys: Sequence[str]
) -> list[str]:
    """A sentence for each case in which a rival wins a score that it has not won in an earlier one.

    `cases` give the words with which their sentences begin.
    """
    sentences, named = [], set()
    for case, opening in cases.items():
        ours, lost = run.scores[case], defaultdict(list)
        for key in keys if ours.units >= FEWEST_JUDGED else ():
            if key in named or key not in ours or not any(key in x.scores[case] for x in rivals):
                continue
            theirs = (best := best_of(rivals, case, key)).scores[case]
            if lead(ours, theirs, key) < 0:
                named.add(key)
                figures = f"{figure(ours, key)} against {figure(theirs, key)}"
                lost[best.name].append(f"{MEASURES[key].words} ({figures})")
        if lost:
            to_each = (f"to {name} in {', '.join(scores)}" for name, scores in lost.items())
            sentences.append(f"{opening} loses {'; and '.join(to_each)}.")
    return sentences


def opening(name: str, key: str, sign: int, has_losses: bool) -> str:
    if sign > 0 and has_losses:
        return f"{name} has a better {MEASURES[key].words} than the simple baselines"
    return against_baseline(name, sign)


def too_few(name: str, scores: Scores, key: str, what: str) -> str:
    return (
        f"{name} is not judged: that takes {FEWEST_JUDGED} independent {what}, and there are "
        f"{scores.units}. Its {MEASURES[key].words} is {figure(scores, key, True)}."
    )
