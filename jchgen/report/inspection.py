"""The facts and the picture that `jchgen inspect` gives of a dataset or a run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jchgen.base.errors import reading
from jchgen.data.dataset import Columns, Dataset, Timing, gain_db
from jchgen.data.summary import Summary, summarise
from jchgen.importers.flags import FileFlags
from jchgen.importers.opening import stream_dataset
from jchgen.radio.panels import Site
from jchgen.report.drawing import (
    draw_beam_map,
    draw_beam_power,
    draw_delay_profile,
    draw_distribution,
    draw_map,
)
from jchgen.report.sheets import PAGE_INCHES, Scale, Sheet, curve, styled, wrapped
from jchgen.site.evaluation.delays import delay_spread_s, has_delays, tap_delays_s
from jchgen.site.evaluation.metrics import effective_rank, traits
from jchgen.training.run_files import (
    CONFIG_FILE,
    LOG_FILE,
    SPLIT_FILE,
    TEST_FILE,
    TRAIN_FILE,
    locate,
)

SIMULATED_SEQUENCES = 50


def inspect(path: Path, flags: FileFlags) -> tuple[dict[str, str], Figure]:
    with styled():
        figure = Sheet(PAGE_INCHES, 5.4)
        if (locate(path) / CONFIG_FILE).exists():
            facts, dataset = _run_facts(locate(path))
        else:
            facts, dataset = {}, stream_dataset(path, flags)
        summary = summarise(dataset)
        shown = facts.get("Shown below", summary.facts["Holds"])
        figure.suptitle(wrapped(f"{path}: {shown}", 100))
        draw = _draw_site if isinstance(summary.info, Site) else _draw_sequences
        return facts | summary.facts | draw(figure, summary), figure


def _run_facts(run: Path) -> tuple[dict[str, str], Dataset[Any]]:
    # Late, so that a dataset is inspected without loading JAX.
    import jchgen
    from jchgen.data.npz import read_arrays
    from jchgen.forecast.config import ForecastConfig
    from jchgen.training.checkpoints import Checkpoints
    from jchgen.training.run_folder import read_header

    header, config = read_header(run), jchgen.load(run).config
    parts = [getattr(config, name) for name in ("network", "method") if hasattr(config, name)]
    facts = {
        "Run": f"{header.task}, made by jchgen {header.jchgen}",
        "Model": ", ".join(type(part).__name__ for part in parts),
        "Trained for": f"{Checkpoints(run).steps()[0]:,} steps of {config.batch_size}",
    }
    held_out = 0
    if (run / SPLIT_FILE).exists():
        split = read_arrays(run / SPLIT_FILE, ["train", "validation", "test"])
        facts["Split"] = ", ".join(f"{len(rows):,} {name}" for name, rows in split.items())
        held_out = len(split["test"])
    if scores := _last_validation(run):
        facts["Last validation"] = ", ".join(f"{name} {x:.3f}" for name, x in scores.items())
    if not isinstance(config, ForecastConfig):
        return facts | {"Shown below": "its training data"}, stream_dataset(run / TRAIN_FILE)
    facts["Forecasts"] = f"{config.horizon} frames from {config.history}"
    if held_out:
        return facts | {"Shown below": "its test data"}, stream_dataset(run / TEST_FILE)
    link = config.synthetic
    csi = link.held_out("test", SIMULATED_SEQUENCES, config.history + config.horizon)
    dataset: Dataset[Timing] = Dataset.in_memory(str(run), link.timing(), {"csi": csi})
    return facts | {"Shown below": "sequences of its config's simulated link"}, dataset


def _last_validation(run: Path) -> dict[str, float]:
    if not (run / LOG_FILE).exists():
        return {}
    with reading(run / LOG_FILE, "a metrics log"):
        entries = map(json.loads, (run / LOG_FILE).read_text().split("\n")[:-1])
        prefix = "validation/"
        return {k.removeprefix(prefix): x for e in entries for k, x in e.items() if prefix in k}


def _draw_site(figure: Figure, summary: Summary) -> dict[str, str]:
    site, sample = summary.info, summary.sample
    assert isinstance(site, Site)
    found = traits(site, sample["channels"])
    profiles, ranks, gains = found["profile"], found["rank"], found["gain_db"]
    axes = figure.subplots(2 + has_delays(site), 2)
    figure.set_figheight(2.7 * len(axes))
    (coverage, dominant), (power, rank) = axes[:2]
    places = sample["positions"]
    floor = np.percentile(gains, 2)
    _titled(
        coverage,
        "Coverage; a triangle is a BS",
        draw_map(coverage, site, places, gains, "gain (dB)", vmin=floor),
    )
    _titled(dominant, "Dominant BS beam", draw_beam_map(dominant, site, places, profiles))
    _titled(power, "Mean power per BS beam", draw_beam_power(power, site, profiles.mean(axis=0)))
    _draw_ranks(rank, sample, ranks)
    strongest = profiles.max(axis=1) / profiles.sum(axis=1)
    return {
        "Strongest beam": f"{np.median(strongest):.0%} of a user's power, median of {len(ranks):,}",
        "Effective rank": f"{ranks.mean():.2f}, mean of {len(ranks):,}",
    } | (_draw_delays(axes[2], site, sample, found["delay_profile"]) if has_delays(site) else {})


def _titled(ax: Axes, title: str, scale: Scale) -> None:
    ax.set_title(title)
    ax.figure.colorbar(scale.colours, ax=ax, label=scale.label, ticks=scale.ticks)


def _draw_delays(
    axes: np.ndarray, site: Site, sample: Columns, profiles: np.ndarray
) -> dict[str, str]:
    mean, spread = axes
    draw_delay_profile(mean, site, profiles.mean(axis=0))
    mean.set_title("Mean delay profile")
    spreads_ns = 1e9 * delay_spread_s(site, profiles)
    scale = draw_map(spread, site, sample["positions"], spreads_ns, "spread (ns)", cmap="magma")
    _titled(spread, "RMS delay spread", scale)
    tap_ns, steps = 1e9 * abs(tap_delays_s(site)[1]), np.diff(site.subcarriers_hz or ())
    empty = np.count_nonzero(~sample["channels"].any(axis=(0, 1, 2)))
    spacing = f"{steps.min() / 1e3:g}" + f" to {steps.max() / 1e3:g}" * bool(np.ptp(steps) > 1)
    return {
        "Subcarriers": f"{spacing} kHz apart; {empty:,} empty",
        "Delay spread": f"{np.median(spreads_ns):.3g} ns, median; a tap is {tap_ns:.3g} ns long",
    }


def _draw_ranks(ax: Axes, sample: Columns, ranks: np.ndarray) -> None:
    groups = {"all": ranks}
    if "los" in sample:
        groups |= {"line of sight": ranks[sample["los"]], "without": ranks[~sample["los"]]}
    for number, (name, values) in enumerate(groups.items()):
        if len(values):
            draw_distribution(ax, values, number, **curve(number, name))
    ax.set(title="Effective rank", xlabel="rank")
    ax.legend(loc="lower right")


def _draw_sequences(figure: Figure, summary: Summary) -> dict[str, str]:
    csi, period = summary.sample["csi"], vars(summary.info)["frame_period_s"]
    csi = csi * 10 ** (-gain_db(csi) / 20)[:, None, None, None]
    (series, doppler), (cells, ranks) = figure.subplots(2, 2)
    frames = csi.shape[1]
    series.plot(csi[0, :, 0, 0].real, ".-", label="real")
    series.plot(csi[0, :, 0, 0].imag, "x--", label="imaginary")
    series.set(title="One coefficient", xlabel="frame", ylabel="value over its RMS")
    series.legend()

    window = np.hanning(frames + 2)[1:-1, None, None]
    power = (abs(np.fft.fft(csi * window, 2 * frames, axis=1)) ** 2).mean(axis=(0, 2, 3))
    cycles = np.fft.fftshift(np.fft.fftfreq(2 * frames))
    spectrum = np.fft.fftshift(power / power.sum())
    doppler.plot(cycles / (period or 1), 10 * np.log10(spectrum / spectrum.max() + 1e-9))
    unit = "Hz" if period else "cycles per frame"
    doppler.set(
        title="Doppler spectrum",
        xlabel=f"Doppler shift ({unit})",
        ylabel="power over the peak (dB)",
    )

    grid = (abs(np.fft.fft(np.fft.ifft(csi), axis=2)) ** 2).mean(axis=(0, 1))
    image = cells.imshow(10 * np.log10(np.fft.fftshift(grid, 0) / grid.max() + 1e-9), aspect="auto")
    figure.colorbar(image, ax=cells, label="power over the peak (dB)")
    cells.set(title="Mean power", xlabel="delay tap", ylabel="beam")
    _draw_ranks(ranks, {}, effective_rank(csi[:, 0]))
    ranks.set_title("Effective rank of a frame")

    by_speed = np.argsort(abs(cycles), kind="stable")
    reach = abs(cycles[by_speed[np.searchsorted(spectrum[by_speed].cumsum(), 0.99)]])
    in_hz = f" ({reach / period:,.0f} Hz)" if period else ""
    return {"Doppler": f"99% of the power within {reach:.3f} cycles per frame{in_hz}"}
