"""The scores of one source of channels, on test users that all sources share."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jchgen.base.bootstrap import Scores, Units
from jchgen.base.console import note, progress
from jchgen.data.dataset import Columns, concatenate, cut, row_count, take
from jchgen.data.narrowband import mid_band
from jchgen.data.pipeline import Index
from jchgen.data.places import number_places
from jchgen.data.split import Rows
from jchgen.radio.noise import with_noise
from jchgen.radio.panels import Site
from jchgen.site.evaluation import delays, metrics, novelty, tracks
from jchgen.site.evaluation.sources import Source
from jchgen.training.scoring import Name, Scored, groups_by, latency_ms

MOST_TEST_ROWS = 100_000
MOST_TEST_BYTES = 2**30


@dataclass(frozen=True)
class TestUsers:
    site: Site
    rows: Rows
    """In their dataset, ascending."""
    columns: Columns
    """With their share of `noise`, if draws are to get as much."""
    tracks: tracks.Tracks | None
    """If they are walks."""
    keys: Columns = field(default_factory=dict)
    """To group them by."""

    @classmethod
    def of(cls, index: Index, rows: Rows) -> "TestUsers":
        """Of `rows`, as many as fit. If the data is walks, they are kept or left out whole."""
        site = index.dataset.info
        lags = tracks.find_lags(index.positions, site.carrier_hz)
        if lags is not None:
            walks = np.arange(len(index.usable)).reshape(-1, len(lags))
            walks = walks[np.isin(walks, rows).all(axis=1)]
        if lags is None or not len(walks):
            lags, walks = None, rows[:, None]
            if "lags_m" in index.dataset.unread:
                note("No tracks are scored: that needs --carrier-hz, and walks as in the manual.")
        most = max(min(MOST_TEST_ROWS, MOST_TEST_BYTES // index.row_bytes) // walks.shape[1], 1)
        if len(walks) > most:
            walks = walks[np.random.default_rng(0).choice(len(walks), most, replace=False)]
        if walks.size < len(rows):
            note(f"Scoring {walks.size:,} of {len(rows):,} samples.")
        test = index.load(rows := np.sort(walks, axis=None))
        if lags is None:
            return cls(site, rows, test, None)
        true = [
            tracks.correlations(x["channels"][:, None], len(lags)) for x in cut(test, len(lags))
        ]
        return cls(site, rows, test, tracks.Tracks(lags, np.concatenate(true)))

    @cached_property
    def units(self) -> Units:
        """The points of a walk, and the snapshots of a stop, are not independent."""
        if self.tracks:
            return np.arange(len(self.rows)) // len(self.tracks.wavelengths)
        return number_places(self.columns["positions"])

    @cached_property
    def groups(self) -> dict[str, Bool[np.ndarray, " rows"]]:
        groups = {"all": np.ones(len(self.rows), bool)}
        if "los" in self.columns:
            groups |= {"los": self.columns["los"], "nlos": ~self.columns["los"]}
        for key, values in self.keys.items():
            groups |= groups_by(key, values)
        return {name: members for name, members in groups.items() if members.any()}


class Training(NamedTuple):
    """The real samples that some methods learned from, and that their baselines copy."""

    samples: Columns
    size: int
    group: int


@dataclass(frozen=True, kw_only=True)
class Result(Scored):
    profiles: Columns
    """The `profile`, and perhaps the `delay_profile`, of each position's first draw."""
    ranks: Float[np.ndarray, " channels"]
    distances: Float[np.ndarray, " some"] | None
    """To the nearest training channel."""
    along_tracks: tracks.Correlations | None


class Scorer:
    def __init__(self, test: TestUsers, draws: int, training: Training | None = None) -> None:
        self._site, self._test, self._draws, self._training = test.site, test, draws, training
        self._stride = -(-len(test.rows) // novelty.MOST_ROWS)
        self.real_distances = None
        if training:
            # At one subcarrier, a copy with another delay is a copy too.
            train = mid_band(test.site, training.samples["channels"])
            self._distances = partial(novelty.distance_to_nearest, train=train)
            real = test.columns["channels"][:: self._stride]
            self.real_distances = self._distances(mid_band(test.site, real))

    def score(self, names: Name, source: Source) -> Result:
        test, stride, size = self._test, self._stride, self._chunk(source)
        parts, firsts = [], []
        with progress(names.key, len(test.rows)) as bar:
            for number, chunk in enumerate(cut(test.columns, size)):
                part, channels = self._score_chunk(source, chunk, first := number * size)
                parts.append(part)
                firsts.append(channels[-first % stride :: stride].copy())
                bar.reach(first + row_count(chunk))
        each, distances, along_tracks = concatenate(parts), None, None
        profiles = {name: each.pop(name) for name in each.keys() & {"profile", "delay_profile"}}
        scores = {}
        for group, members in test.groups.items():
            summary = Scores.of(
                partial(metrics.summarise, take(each, members)), test.units[members]
            )
            scores[group] = summary.joined({"positions": int(members.sum())})
        if self.real_distances is not None:
            distances = self._distances(np.concatenate(firsts))
            copying = partial(novelty.copying, distances, self.real_distances)
            scores["all"] = scores["all"].joined(Scores.of(copying, test.units[::stride]))
        if test.tracks:
            along_tracks = self._correlations(source, len(test.tracks.wavelengths))
            along = partial(tracks.scores, test.tracks, along_tracks)
            scores["all"] = scores["all"].joined(Scores.of(along, np.arange(len(along_tracks))))
        one = partial(source.generate, test.columns["positions"][:1], 1, 0)
        return Result(
            names=names,
            scores=scores,
            rows=metrics.by_row(each),
            latency_ms=None if source.stored_draws else latency_ms(one),
            group=self._training.group if self._training else 0,
            train_size=self._training.size if self._training else None,
            profiles=profiles,
            ranks=each["rank"].ravel(),
            distances=distances,
            along_tracks=along_tracks,
        )

    def _chunk(self, source: Source) -> int:
        values = (source.stored_draws or self._draws) * self._test.columns["channels"][0].size
        return max(metrics.CHUNK_VALUES // values, 1)

    def _score_chunk(
        self, source: Source, chunk: Columns, first: int
    ) -> tuple[Columns, np.ndarray]:
        """Its scores, and one subcarrier of each position's first draw."""
        site, truth = self._site, chunk["channels"]
        generated = source.generate(chunk["positions"], self._draws, first)
        if "noise" in chunk:
            generated = with_noise(generated, chunk["noise"], np.random.default_rng(first))
        generated = metrics.as_measured(site, truth, generated)
        scores, one = metrics.per_channel(site, truth, generated), mid_band(site, generated)
        if generated.shape[1] > 1:
            scores["diversity"] = novelty.diversity(one)
        if source.best_guess:
            guess = metrics.as_measured(site, truth, source.best_guess(chunk["positions"])[:, None])
            scores["best_guess_match"] = delays.match(truth, guess)
        elif source.stored_draws == 1 and delays.has_delays(site):
            scores["best_guess_match"] = scores["match"]
        return scores, one[:, 0]

    def _correlations(self, source: Source, points: int) -> tracks.Correlations:
        rows, parts = max(self._chunk(source) // points, 1) * points, []
        for number, chunk in enumerate(cut(self._test.columns, rows)):
            generated = source.along_tracks(chunk["positions"], self._draws, number * rows)
            generated = metrics.as_measured(self._site, chunk["channels"], generated)
            parts.append(tracks.correlations(generated, points))
        return np.concatenate(parts)
