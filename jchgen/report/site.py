"""The verdict and the tables of a site evaluation."""

from typing import Any

from jchgen.data.dataset import row_count
from jchgen.report import site_figures
from jchgen.report.drawing import plain_text
from jchgen.report.page import Report, Table
from jchgen.report.verdict import against_baseline, clear_sign
from jchgen.site.evaluation.scoring import Evaluation, Result

PICTURES = ("maps", "beams", "checks")
GROUPS = {"all": "All users", "los": "With line of sight", "nlos": "Without line of sight"}
HEADINGS = {
    "energy": "Energy ↓",
    "cosine": "Cosine ↑",
    "beam_distance_wrapped": "Beam dist. ↓",
    "rank_w1": "Rank W1 ↓",
    "gain_error_db": "Gain, dB ↓",
}
CHECKS = {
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
    tables.append(Table.of("Copying, diversity and speed", CHECKS, checks, CHECKS_NOTE))
    with plain_text():
        pictures = [getattr(site_figures, name)(evaluation) for name in PICTURES]
    verdict = [_verdict(run, evaluation.baselines) for run in evaluation.runs]
    return Report("Generated channels", verdict, method, metrics, tables, pictures)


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
    closest = max(rivals, key=lambda each: each.scores["all"]["cosine"])
    ahead = closest.per_position["cosine"] - run.per_position["cosine"]
    if key == "energy" and clear_sign(ahead, LEAST_GAIN) > 0:
        sentences.append(
            f"By the cosine, which also rewards too little variety, {closest.name} is ahead "
            f"({closest.scores['all']['cosine']:.3f} against {scores['cosine']:.3f})."
        )
    copies = "stays close to" if scores["novelty"] < COPYING_BELOW else "does not copy"
    sentences.append(f"It {copies} its training channels (novelty {scores['novelty']:.2f}).")
    if (ratio := scores.get("spread_over_error")) is not None:
        low, high = CALIBRATED
        amount = "too little" if ratio < low else "too much" if ratio > high else "about right"
        sentences.append(f"Its draws' variety is {amount} (spread over error {ratio:.2f}).")
    return " ".join(sentences)


def _by_name(results: list[Result]) -> dict[str, Any]:
    return {
        each.name: {"train_size": each.train_size, "latency_ms": each.latency_ms, **each.scores}
        for each in results
    }
