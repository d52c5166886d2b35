"""The figures of a site evaluation."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jchgen.data.dataset import Columns
from jchgen.report import comparison, drawing
from jchgen.report.measures import MEASURES
from jchgen.report.sheets import TRUTH, Panel, Picture, Scale, curve, wrapped
from jchgen.report.verdict import best_of
from jchgen.site.evaluation.delays import delay_spread_s, has_delays
from jchgen.site.evaluation.scorer import Result
from jchgen.site.evaluation.scoring import Evaluation
from jchgen.site.evaluation.tracks import mean_correlation

EXAMPLES = 3
MOST_MAPPED = 10_000
MOST_WITH_PANELS = 4


def pictures(evaluation: Evaluation, key: str, trivial: set[str]) -> list[Picture]:
    """Of the first runs, and the strongest baseline by `key`. The tables have everything."""
    best = [best_of(evaluation.baselines, "all", key)] if evaluation.baselines else []
    few = _Figures(evaluation, evaluation.runs[:MOST_WITH_PANELS] + best)
    many = _Figures(evaluation, evaluation.runs[: comparison.MOST_CURVES - 1] + best)
    has_beams = "top1_beam" not in trivial
    found = [few.maps(has_beams), *([few.beams()] if has_beams else [])]
    if has_delays(evaluation.test.site):
        found += [many.delays(), few.match()]
    if evaluation.test.tracks:
        found.append(many.tracks())
    return [picture for picture in (*found, many.checks(key, trivial)) if picture.panels]


class _Figures:
    def __init__(self, evaluation: Evaluation, shown: list[Result]) -> None:
        self._evaluation, self._shown = evaluation, shown
        self._site, self._test = evaluation.test.site, evaluation.test.columns
        self._mapped = np.s_[:: -(-len(evaluation.test.rows) // MOST_MAPPED)]
        self._places = self._test["positions"][self._mapped]
        # Evenly spread over the users with line of sight, then over those without.
        order = np.argsort(
            ~self._test.get("los", np.ones(len(evaluation.test.rows), bool)), kind="stable"
        )
        self._examples = order[np.linspace(0, len(order) - 1, min(EXAMPLES, len(order)), dtype=int)]

    def maps(self, has_beams: bool) -> Picture:
        def beam(title: str, profiles: Columns, training: Any, ax: Axes) -> Scale:
            ax.set_title(wrapped(title))
            profile = profiles["profile"][self._mapped]
            return drawing.draw_beam_map(ax, self._site, self._places, profile, training)

        def error(each: Result, ax: Axes) -> Scale:
            if has_beams:
                return self._map(ax, each, "1 − cosine", 1 - each.rows["cosine"], "magma_r", 1)
            label = MEASURES["gain_error_db"].axis
            return self._map(ax, each, label, each.rows["gain_error_db"], "magma_r", 20)

        def gain(ax: Axes) -> Scale:
            ax.set_title("true")
            gains = self._evaluation.true["gain_db"][self._mapped]
            return drawing.draw_map(ax, self._site, self._places, gains, "gain (dB)")

        beams = [Panel("beam-true", partial(beam, "true", self._evaluation.true, None))]
        errors = [Panel("gain-true", gain)]
        for number, each in enumerate(self._shown, 1):
            draw = partial(beam, each.label, each.profiles, self._training(each))
            beams.append(Panel(f"beam-{number}", draw))
            errors.append(Panel(f"error-{number}", partial(error, each)))
        note = "The strongest BS beam of each test user and of one draw; and the draws' mean error."
        panels = beams * has_beams + errors
        return Picture("maps", "Beams and errors over the site", note, panels, _columns(errors))

    def beams(self) -> Picture:
        def draw(label: str, profiles: Columns, row: int, ax: Axes) -> Scale:
            ax.set_title(f"{wrapped(label, 30, 1)}\n{self._user(row)}")
            return drawing.draw_beam_power(ax, self._site, profiles["profile"][row])

        sources = [("true", self._evaluation.true), *((x.label, x.profiles) for x in self._shown)]
        panels = [
            Panel(f"{number or 'true'}-user-{user}", partial(draw, *source, row))
            for number, source in enumerate(sources)
            for user, row in enumerate(self._examples, 1)
        ]
        note = "One draw for each of some users. Beam 0 is broadside."
        return Picture("beams", "Power per BS beam", note, panels, len(self._examples), 1.2, True)

    def delays(self) -> Picture:
        sources = [(self._evaluation.true["delay_profile"], TRUTH)]
        sources += [(x.profiles["delay_profile"], style) for x, style in self._curves()]

        def profile(row: int, ax: Axes) -> None:
            for profiles, style in sources:
                drawing.draw_delay_profile(ax, self._site, profiles[row], **style)
            ax.set_title(self._user(row))

        def spreads(ax: Axes) -> None:
            for number, (profiles, style) in enumerate(sources):
                spreads_ns = 1e9 * delay_spread_s(self._site, profiles)
                drawing.draw_distribution(ax, spreads_ns, number, **style)
            ax.set(xlabel="RMS delay spread (ns)")

        panels = [Panel(f"user-{n}", partial(profile, x)) for n, x in enumerate(self._examples, 1)]
        note = "One draw for each of some users, under a Hann window; and the spreads of all users."
        return Picture("delays", "Delay profiles", note, [*panels, Panel("spread", spreads)], 2)

    def match(self) -> Picture:
        def draw(each: Result, ax: Axes) -> Scale:
            key = "best_guess_match" if "best_guess_match" in each.rows else "match"
            return self._map(ax, each, MEASURES[key].axis, each.rows[key], "viridis", 1)

        shown = [x for x in self._shown if any(x is run for run in self._evaluation.runs)]
        if self._evaluation.baselines:
            shown.append(best_of(self._evaluation.baselines, "all", "best_guess_match"))
        panels = [Panel(str(n), partial(draw, each)) for n, each in enumerate(shown, 1)]
        note = "With each test user's channel. 1 is the channel itself."
        columns = _columns(panels)
        return Picture(
            "match", "Match with the true channel", note, panels, columns, 6 / max(columns, 2)
        )

    def tracks(self) -> Picture:
        assert self._evaluation.test.tracks is not None
        lags, true = self._evaluation.test.tracks

        def draw(label: str, less: Any, ax: Axes) -> None:
            if less is not true:
                ax.plot(lags[1:], mean_correlation(true)[1:], **TRUTH)
            for each, style in self._curves():
                ax.plot(lags[1:], mean_correlation(each.along_tracks - less)[1:], **style)
            drawing.log_x(ax, lags[1:].tolist())
            ax.set(xlabel="distance from the first point (wavelengths)", ylabel=label, ylim=0)

        panels = [
            Panel("magnitude", partial(draw, "magnitude of the correlation", 0)),
            Panel("error", partial(draw, "error of the complex correlation", true)),
        ]
        note = "Means over tracks and draws. A run's draws are consistent, if it can make such."
        return Picture("tracks", "Correlation along the tracks", note, panels, 2)

    def checks(self, key: str, trivial: set[str]) -> Picture:
        def distributions(label: str, true: list[np.ndarray], field: str, ax: Axes) -> None:
            for values in true:
                drawing.draw_distribution(ax, values, **TRUTH)
            for number, (each, style) in enumerate(self._curves()):
                drawing.draw_distribution(ax, getattr(each, field), number, **style)
            ax.set(xlabel=label)

        panels, true, real = [], self._evaluation.true["rank"], self._evaluation.real_distances
        if "rank_w1" not in trivial:
            panels.append(Panel("rank", partial(distributions, "effective rank", [true], "ranks")))
        if real and "novelty" not in trivial:
            label = "sine of the angle to the nearest\ntraining channel"
            panels.append(Panel("copying", partial(distributions, label, real, "distances")))
        panels += comparison.latency_panels(self._shown, "all", key)
        note = "A generator should follow the black curves. Latency is for one channel, to NumPy."
        return Picture("checks", "Rank, copying and latency", note, panels, 3)

    def _curves(self) -> list[tuple[Result, dict[str, Any]]]:
        return [(each, curve(number, each.label)) for number, each in enumerate(self._shown)]

    def _training(self, each: Result) -> np.ndarray | None:
        if not self._evaluation.trainings:
            return None
        return self._evaluation.trainings[each.group].samples["positions"][:MOST_MAPPED]

    def _map(
        self, ax: Axes, each: Result, label: str, values: np.ndarray, colours: str, most: float
    ) -> Scale:
        ax.set_title(wrapped(each.label))
        where = self._site, self._places, values[self._mapped], label, self._training(each)
        return drawing.draw_map(ax, *where, cmap=colours, vmin=0, vmax=most)

    def _user(self, row: int) -> str:
        sight = (", LoS" if self._test["los"][row] else ", NLoS") if "los" in self._test else ""
        return f"row {self._evaluation.test.rows[row]:,}{sight}"


def _columns(panels: list[Panel]) -> int:
    return 2 if len(panels) in (2, 4) else 3
