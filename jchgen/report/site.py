"""The verdict and the tables of a site evaluation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jchgen.base.bootstrap import Scores
from jchgen.radio.panels import Site
from jchgen.report import comparison, site_figures, verdict
from jchgen.report.measures import MEASURES
from jchgen.report.page import Report
from jchgen.site.evaluation.delays import has_delays
from jchgen.site.evaluation.scorer import Result
from jchgen.site.evaluation.scoring import Evaluation

PICTURES = ("maps", "beams", "delays", "match", "tracks", "checks", "sizes")
GROUPS = {
    "all": "all users",
    "los": "users with line of sight",
    "nlos": "users without line of sight",
}
# The first of these that all methods have leads the verdict.
MAIN = ["energy", "cosine", "match", "gain_error_db", "rank_w1"]
BEAMS = ["top1_beam", "top3_beam", "top5_beam", "beamforming_loss_db", "beam_distance_wrapped"]
WIDEBAND = ["best_guess_match", "log_delay_spread_w1"]
TRACKS = ["correlation_gap", "doppler_error"]
CHECKS = ["spread_over_error", "gain_coverage", "gain_bias_db", "capacity_ratio"]
COPYING = ["novelty", "near_copies", "diversity", "latency_ms"]
NOTES = {
    "beams": "The BS picks its Fourier beam by a draw. The true channel says how good that is.",
    "wideband": "The match is the squared correlation with the true channel, at the best phase "
    "and timing.",
    "tracks": "By the complex correlation of each point with its track's first: the largest gap in "
    "its mean magnitude, and its mean error after a quarter of a wavelength.",
    "checks": "The gain bias should be 0, and the others 1.",
    "copying": "Novelty is 1 for channels as far from the training ones as real channels are, and "
    "0 for copies. Latency is for one channel, to NumPy.",
}
COPYING_BELOW = 0.5
CALIBRATED = (0.75, 1.25)
MOST_RANK_W1, MOST_CAPACITY_ERROR, MOST_GAIN_BIAS_DB = 0.15, 0.1, 2.0


def trivial_scores(site: Site) -> set[str]:
    """Those that every channel of this shape gets right."""
    (ue, bs), beams = site.channel_shape[:2], site.bs_panel.rows * site.bs_panel.columns
    trivial = {f"top{k}_beam" for k in (1, 3, 5) if beams <= k}
    if beams == 1:
        trivial |= set(BEAMS)
        trivial |= set() if has_delays(site) else {"energy", "cosine", "spread_over_error"}
    if min(ue, bs) == 1:
        trivial |= {"rank_w1", "capacity_ratio"}
    if ue * bs == 1:
        trivial |= {"novelty", "near_copies", "diversity"}
        trivial |= set() if has_delays(site) else {"match", "correlation_gap"}
    return trivial


def make_report(evaluation: Evaluation, settings: dict[str, Any]) -> Report:
    runs, test = evaluation.runs, evaluation.test
    evaluation = replace(evaluation, baselines=comparison.apart(evaluation.baselines, runs))
    results, trivial = runs + evaluation.baselines, trivial_scores(test.site)

    def telling(keys: list[str]) -> list[str]:
        return [x for x in keys if x not in trivial and any(_has(each, x) for each in results)]

    main = telling(MAIN)
    shared = next(key for key in main if all(_has(each, key) for each in results))
    judged = list(dict.fromkeys([shared, *telling(MAIN + WIDEBAND + BEAMS + TRACKS)]))
    tables = [
        comparison.case_table(name, _title(case, runs[0].scores[case]), results, case, main)
        for case, name in comparison.file_names(test.groups).items()
    ]
    for name, title, keys in (
        ("beams", "Choosing a beam", BEAMS),
        ("wideband", "The wideband channel", WIDEBAND),
        ("tracks", "Along the tracks", TRACKS),
        ("checks", "Calibration", CHECKS),
        ("copying", "Copying and speed", COPYING),
    ):
        if keys := telling(keys):
            tables.append(comparison.case_table(name, title, results, "all", keys, NOTES[name]))
    pairs = comparison.pairs(runs, evaluation.baselines, "all", judged)
    by_size, curves = comparison.by_size(results, "all", shared)
    tables += comparison.pair_tables(pairs, main) + by_size

    metrics = {
        "settings": settings,
        "test_samples": len(test.rows),
        "left_out_as_seen": evaluation.left_out,
        "trivial": sorted(trivial),
        **comparison.as_metrics(runs, evaluation.baselines, pairs),
    }
    method = (
        f"{len(test.rows):,} test channels that no run trained on, against {settings['draws']} "
        f"draw(s) of each run, and all those of a generated file. {comparison.INTERVALS} "
    ) + (
        "The baselines copy training channels."
        if evaluation.baselines
        else "There are no baselines, as those copy the training channels that --train gives."
    )
    places = dict(zip("xyz", test.columns["positions"].T, strict=False))
    sight = {"los": test.columns["los"]} if "los" in test.columns else {}
    return Report(
        "Generated channels",
        [_verdict(run, evaluation, judged, trivial) for run in runs],
        method,
        f"{evaluation.data} (checksum {evaluation.fingerprint})",
        metrics,
        tables,
        site_figures.pictures(evaluation, shared, trivial) + curves,
        comparison.row_columns(results, {"row": test.rows} | places | sight | test.keys),
    )


def _has(result: Result, key: str) -> bool:
    return key in result.scores["all"] or (key == "latency_ms" and result.latency_ms is not None)


def _users(case: str) -> str:
    return GROUPS.get(case, f"users with {case}")


def _title(case: str, scores: Scores) -> str:
    return f"{_users(case)[0].upper()}{_users(case)[1:]} ({scores['positions']:,})"


def _verdict(run: Result, evaluation: Evaluation, judged: list[str], trivial: set[str]) -> str:
    scores, rivals = run.scores["all"], comparison.rivals_of(run, evaluation.baselines)
    key = next(x for x in MAIN if x in judged and all(_has(each, x) for each in (run, *rivals)))
    if scores.units < verdict.FEWEST_JUDGED:
        return verdict.too_few(run.name, scores, key, "test users")
    ours = f"{MEASURES[key].words} {verdict.figure(scores, key, interval=True)}"
    direction = f"({'higher' if MEASURES[key].better > 0 else 'lower'} is better)"
    sentences = [f"{run.name} has no baseline to beat: {ours} {direction}."]
    if rivals:
        best = verdict.best_of(rivals, "all", key)
        sign, theirs = verdict.lead(scores, best.scores["all"], key), best.scores["all"]
        cases = {x: "It" if x == "all" else f"Among {_users(x)}, it" for x in run.scores}
        lost = verdict.losses(run, rivals, cases, [x for x in judged if x != key or sign >= 0])
        opening = verdict.opening(run.name, key, sign, bool(lost))
        against = f"against {verdict.figure(theirs, key)} for {best.name}"
        sentences = [f"{opening}: {ours}, {against} {direction}.", *lost]
    telling = {name: x for name, x in scores.items() if name not in trivial}
    if faults := list(_faults(telling, scores.units)):
        sentences.insert(0, f"{run.name} fails: {'; '.join(faults)}.")
    return " ".join([*sentences, *_remarks(telling)])


def _remarks(scores: dict[str, float]) -> Iterator[str]:
    if (novelty := scores.get("novelty")) is not None:
        copies = "stays close to" if novelty < COPYING_BELOW else "does not copy"
        yield f"It {copies} its training channels (novelty {novelty:.2f})."
    if (ratio := scores.get("spread_over_error")) is not None:
        low, high = CALIBRATED
        amount = "too little" if ratio < low else "too much" if ratio > high else "about right"
        yield f"Its draws' variety is {amount} (spread over error {ratio:.2f})."
    if (coverage := scores.get("gain_coverage", 1)) < CALIBRATED[0]:
        yield f"Its gains vary less than they miss (gain coverage {coverage:.2f})."


def _faults(scores: dict[str, float], users: int) -> Iterator[str]:
    """Each limit widens for few users, by the usual scatter of its score."""
    chance = 2 / users**0.5
    if (distance := scores.get("rank_w1", 0)) > MOST_RANK_W1 + 0.3 * chance:
        yield f"its ranks are off (W1 {distance:.2f})"
    if abs(excess := scores.get("capacity_ratio", 1) - 1) > MOST_CAPACITY_ERROR + 0.2 * chance:
        yield f"its capacity is {abs(excess):.0%} too {'high' if excess > 0 else 'low'}"
    if abs(bias := scores["gain_bias_db"]) > MOST_GAIN_BIAS_DB + scores["gain_error_db"] * chance:
        yield f"its gain is {abs(bias):.1f} dB too {'high' if bias > 0 else 'low'}"
