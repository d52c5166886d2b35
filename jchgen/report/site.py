"""The verdict and the tables of a site evaluation."""

from collections.abc import Iterator
from typing import Any

from jchgen.data.dataset import row_count
from jchgen.report import site_figures
from jchgen.report.drawing import plain_text
from jchgen.report.page import Report, Table
from jchgen.report.verdict import against_baseline, clear_sign
from jchgen.site.evaluation.delays import has_delays
from jchgen.site.evaluation.scoring import Evaluation, Result

PICTURES = ("maps", "beams", "delays", "match", "tracks", "checks")
GROUPS = {"all": "All users", "los": "With line of sight", "nlos": "Without line of sight"}
HEADINGS = {
    "energy": "Energy ↓",
    "cosine": "Cosine ↑",
    "beam_distance_wrapped": "Beam dist. ↓",
    "rank_w1": "Rank W1 ↓",
    "gain_error_db": "Gain, dB ↓",
    "gain_coverage": "Gain coverage",
}
WIDEBAND = {
    "best_guess_match": "Match of the best guess ↑",
    "match": "Match of a draw ↑",
    "log_delay_spread_w1": "Delay spread W1 ↓",
}
WIDEBAND_NOTE = (
    "The match is the squared correlation with the true channel, at the best phase and timing. "
    "Delay spreads are compared by their logarithms."
)
TRACKS = {"correlation_gap": "Correlation gap ↓", "doppler_error": "Doppler error ↓"}
TRACKS_NOTE = (
    "By the complex correlation of each point with its track's first: the largest gap in its mean "
    "magnitude, and its mean error after a quarter of a wavelength."
)
CHECKS = {
    "capacity_ratio": "Capacity ratio",
    "gain_bias_db": "Gain bias, dB",
    "novelty": "Novelty",
    "near_copies": "Near copies",
    "diversity": "Diversity",
    "spread_over_error": "Spread/error",
    "latency_ms": "ms for one",
}
CHECKS_NOTE = (
    "Novelty is the median distance to the nearest training channel, over that of held-out real "
    "channels: 1 is like real data, and 0 is copying. Near copies are closer to one than 95% of "
    "real ones. Diversity is the distance between two draws at one position. Spread over error "
    "is 1 if the draws vary as much as they miss."
)
LEAST_GAIN = 0.002
COPYING_BELOW = 0.5
CALIBRATED = (0.75, 1.25)
MOST_RANK_W1, MOST_CAPACITY_ERROR, MOST_GAIN_BIAS_DB = 0.15, 0.1, 2.0


def make_report(evaluation: Evaluation, settings: dict[str, Any]) -> Report:
    results = evaluation.runs + evaluation.baselines
    positions = row_count(evaluation.test)
    metrics = {
        "settings": settings,
        "test_samples": positions,
        "left_out_as_seen": evaluation.left_out,
        "runs": _by_name(evaluation.runs),
        "baselines": _by_name(evaluation.baselines),
    }
    method = (
        f"{positions:,} channels at positions that no run trained on, against "
        f"{settings['draws']} generated draw(s) at each. The baselines copy from the run's own "
        "training channels. A difference counts if it passes a paired test over the positions."
    )
    tables = [
        Table.of(
            f"{GROUPS[group]} ({scores['positions']:,})",
            HEADINGS,
            {each.name: each.scores[group] for each in results},
        )
        for group, scores in results[0].scores.items()
    ]
    checks = {x.name: x.scores["all"] | {"latency_ms": x.latency_ms} for x in results}
    pictures = [site_figures.maps, site_figures.beams]
    if has_delays(evaluation.site):
        tables.append(Table.of("The channel itself", WIDEBAND, checks, WIDEBAND_NOTE))
        pictures += [site_figures.delays, site_figures.match]
    if evaluation.tracks:
        title = f"Along {len(evaluation.tracks.true):,} tracks"
        tables.append(Table.of(title, TRACKS, checks, TRACKS_NOTE))
        pictures.append(site_figures.tracks)
    tables.append(Table.of("Bias, copying, diversity and speed", CHECKS, checks, CHECKS_NOTE))
    with plain_text():
        drawn = [draw(evaluation) for draw in (*pictures, site_figures.checks)]
    verdict = [_verdict(run, evaluation.baselines) for run in evaluation.runs]
    return Report("Generated channels", verdict, method, metrics, tables, drawn)


def _verdict(run: Result, baselines: list[Result]) -> str:
    scores = run.scores["all"]
    key, better = ("energy", -1) if "energy" in scores else ("cosine", 1)
    rivals = [each for each in baselines if each.group == run.group]
    best = max(rivals, key=lambda each: better * each.scores["all"][key])
    gains = better * (run.per_position[key] - best.per_position[key])
    sentences = [
        f"{against_baseline(run.name, clear_sign(gains, LEAST_GAIN))}: {key} {scores[key]:.3f}, "
        f"against {best.scores['all'][key]:.3f} for {best.name} "
        f"({'higher' if better > 0 else 'lower'} is better)."
    ]
    if faults := list(_faults(scores)):
        sentences.insert(0, f"{run.name} fails: {'; '.join(faults)}.")
    closest = max(rivals, key=lambda each: each.scores["all"]["cosine"])
    ahead = closest.per_position["cosine"] - run.per_position["cosine"]
    if key == "energy" and clear_sign(ahead, LEAST_GAIN) > 0:
        sentences.append(
            f"By the cosine, which also rewards too little variety, {closest.name} is ahead "
            f"({closest.scores['all']['cosine']:.3f} against {scores['cosine']:.3f})."
        )
    if "best_guess_match" in scores:
        nearest = max(rivals, key=lambda each: each.per_position["match"].mean())
        sentences.append(
            f"Its best guess has a match of {scores['best_guess_match']:.3f}, against "
            f"{nearest.per_position['match'].mean():.3f} for {nearest.name}."
        )
    copies = "stays close to" if scores["novelty"] < COPYING_BELOW else "does not copy"
    sentences.append(f"It {copies} its training channels (novelty {scores['novelty']:.2f}).")
    if (ratio := scores.get("spread_over_error")) is not None:
        low, high = CALIBRATED
        amount = "too little" if ratio < low else "too much" if ratio > high else "about right"
        sentences.append(f"Its draws' variety is {amount} (spread over error {ratio:.2f}).")
    if (coverage := scores.get("gain_coverage", 1)) < CALIBRATED[0]:
        sentences.append(f"Its gains vary less than they miss (gain coverage {coverage:.2f}).")
    return " ".join(sentences)


def _faults(scores: dict[str, float]) -> Iterator[str]:
    """Each limit widens for few users, by the usual scatter of its score."""
    chance = 2 / scores["positions"] ** 0.5
    if (distance := scores["rank_w1"]) > MOST_RANK_W1 + 0.3 * chance:
        yield f"its ranks are off (W1 {distance:.2f})"
    if abs(excess := scores["capacity_ratio"] - 1) > MOST_CAPACITY_ERROR + 0.2 * chance:
        yield f"its capacity is {abs(excess):.0%} too {'high' if excess > 0 else 'low'}"
    if abs(bias := scores["gain_bias_db"]) > MOST_GAIN_BIAS_DB + scores["gain_error_db"] * chance:
        yield f"its gain is {abs(bias):.1f} dB too {'high' if bias > 0 else 'low'}"


def _by_name(results: list[Result]) -> dict[str, Any]:
    return {
        each.name: {"train_size": each.train_size, "latency_ms": each.latency_ms, **each.scores}
        for each in results
    }
