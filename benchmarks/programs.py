"""The compiled functions that the commands call, with untrained weights and made-up input.

Weights do not change the time. `small` gives miniatures, with which a CPU rehearses.
"""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jchgen.base import devices
from jchgen.data.built_in import USERS_PER_BLOCK, wideband_site
from jchgen.data.dataset import Columns, Dataset, concatenate, take
from jchgen.data.pipeline import Index
from jchgen.downstream.alignment import aligner
from jchgen.downstream.compression import crnet
from jchgen.downstream.settings import Alignment, Compression
from jchgen.families import family_of
from jchgen.forecast import times
from jchgen.forecast.autoregressive import Sizes
from jchgen.forecast.family import ForecastFamily, Histories
from jchgen.forecast.model import ForecastModel
from jchgen.nets.unet import UNet
from jchgen.radio.panels import Panel, Site
from jchgen.radio.steering import direct_path
from jchgen.radio.subcarriers import even_grid
from jchgen.site.family import SiteFamily
from jchgen.site.model import SiteModel
from jchgen.tasks import load_config
from jchgen.training import ensemble
from jchgen.training.step import Stepper
from jchgen.training.trainer import usual_dispatch

BS = (0.0, 0.0, 20.0)
PAPER_SITE = Site(Panel(4, 8), Panel(2, 2), BS)
PAPER_STEPS = 50_000
SMALL_WIDTH, SMALL_BATCH = 8, 4


class Program(NamedTuple):
    function: Any
    """Under `jit`."""
    arrays: tuple[Any, ...]
    settings: tuple[Any, ...] = ()
    """The static arguments, which come last."""

    def __call__(self) -> Any:
        return self.function(*self.arrays, *self.settings)


def config_of(name: str, small: bool = False) -> Any:
    config: Any = load_config(name)
    if not small or name.startswith("site"):
        return config
    config = replace(config, batch_size=SMALL_BATCH)
    if config.task == "site":
        return replace(config, network=UNet(SMALL_WIDTH), method=replace(config.method, steps=2))
    link = replace(config.synthetic, antennas=4, subcarriers=4)
    if name == "forecast_fast":
        return replace(config, synthetic=link, grids=1, network=replace(config.network, stages=1))
    network = Sizes(SMALL_WIDTH, SMALL_WIDTH)
    return replace(config, synthetic=link, network=network, history=4, horizon=2)


def grid_of(config: Any) -> tuple[int, int]:
    return config.synthetic.antennas, len(config.synthetic.frequencies())


def two_ray_samples(site: Site, count: int) -> Columns:
    positions = np.random.default_rng(0).uniform((5, -90, 1.5), (90, 90, 1.5), (count, 3))
    direct, mirrored = (direct_path(site, positions * (1, 1, z) - BS) for z in (1, -1))
    return {"channels": (direct + mirrored / 2).astype(np.complex64), "positions": positions}


def two_ray_site(site: Site) -> tuple[Index, np.ndarray]:
    """A training set, and all its rows."""
    return Index(Dataset.in_memory("two rays", site, two_ray_samples(site, 200))), np.arange(200)


def site_family(config: Any, site: Site = PAPER_SITE) -> SiteFamily:
    return family_of(config.kind).fit(config, *two_ray_site(site))


def forecast_family(config: Any, grid: tuple[int, int] | None = None) -> ForecastFamily:
    return family_of(config.kind)(config, grid or grid_of(config))


def site_model(config: Any, site: Site = PAPER_SITE) -> SiteModel:
    family = site_family(config, site)
    return SiteModel.of(family, random_variables(family.initialise))


def wideband_users(count: int, **panels: Panel) -> Dataset[Site]:
    """The first of the built-in site's, at 4×32×64 unless `panels` say otherwise."""
    whole = wideband_site(even_grid(64, 360e3), **panels)
    users = concatenate(whole.blocks[n] for n in range(-(-count // USERS_PER_BLOCK)))
    return Dataset.in_memory(whole.name, whole.info, take(users, np.s_[:count]))


def wideband_model(users: int, **panels: Panel) -> SiteModel:
    config, index = config_of("site_fast"), Index(wideband_users(users, **panels))
    family = family_of(config.kind).fit(config, index, np.arange(users))
    return SiteModel.of(family, family.initialise(jax.random.key(0)))


def forecast_model(config: Any, grid: tuple[int, int] | None = None) -> ForecastModel:
    family = forecast_family(config, grid)
    return ForecastModel.of(family, random_variables(family.initialise))


def random_variables(initialise: Any) -> Any:
    """In NumPy, as compiling an initialiser takes longer than many a measurement."""
    rng = np.random.default_rng(0)

    def fill(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if leaf.ndim == 1:
            return rng.uniform(0.1, 0.3, leaf.shape).astype(leaf.dtype)
        return (rng.normal(size=leaf.shape) / np.prod(leaf.shape[:-1]) ** 0.5).astype(leaf.dtype)

    return jax.tree.map(fill, jax.eval_shape(initialise, jax.random.key(0)))


def sampling(model: SiteModel, batch: int, **kind: Any) -> Program:
    local = model.coverage.draw(0, 0, batch)
    if frames := kind.get("frames"):
        local = local[:, None].repeat(frames, axis=1)
    *arrays, settings = model.arguments(local, model.settings(**kind), 0, 0, 0, 1)
    return Program(model.family.sampler, tuple(arrays), (settings,))


def histories(model: ForecastModel, count: int) -> np.ndarray:
    """Slow tones, which every predictor's band holds."""
    rng, shape = np.random.default_rng(0), (count, 1, *model.grid)
    frames = np.arange(model.config.history)[:, None, None]
    cycles = rng.random(shape) + frames * rng.uniform(-0.05, 0.05, shape)
    return np.exp(2j * np.pi * cycles).astype(np.complex64)


def prediction(model: ForecastModel, batch: int, draws: int | None) -> Program:
    at = times.even(batch, model.config.history, model.config.horizon)
    given = Histories(histories(model, batch), at)
    *arrays, settings = model.arguments(given, model.settings(draws))
    return Program(model.family.sampler, tuple(arrays), (settings,))


def training(config: Any, device: Any = None) -> tuple[Stepper, Columns]:
    """The trainer's stepper on one device, and a batch."""
    if config.task == "forecast":
        objective = forecast_family(config).objective()
        batch = {"row": np.arange(config.batch_size, dtype=np.int32)}
    else:
        objective, feed, _ = site_family(config).objective(*two_ray_site(PAPER_SITE))
        here = jax.sharding.Mesh(jax.devices()[:1], devices.ROWS)
        with closing(feed.rounds(0, here)) as rounds:
            batch = jax.tree.map(lambda x: np.asarray(x)[0], next(rounds))
    whole = devices.whole_on(jax.sharding.Mesh([device or jax.devices()[0]], devices.ROWS))
    return Stepper.of(objective, config, PAPER_STEPS, whole), batch


def dispatch(stepper: Stepper, state: Any, batch: Columns) -> Program:
    steps = usual_dispatch()
    batches = {name: column[None] for name, column in batch.items()}
    return Program(stepper.advance, (state, batches, None if steps == 1 else np.int32(steps)))


def downstream_dispatch(name: str) -> Program:
    """Of a group of models, as an accelerator trains them."""
    settings = Compression() if name == "CRNet" else Alignment()
    samples = two_ray_samples(PAPER_SITE, settings.batch_size)
    make = crnet if name == "CRNet" else partial(aligner, probes=16)
    contest = make(PAPER_SITE, settings, test=samples["channels"])
    stepper = ensemble.group_stepper(contest.objective, contest.optimizer(settings.steps))
    keys = jax.random.split(jax.random.key(0), members := ensemble.MOST_PER_ACCELERATOR)
    state = jax.eval_shape(lambda: stepper.state_of(jax.vmap(contest.objective.initialise)(keys)))
    batch = contest.prepare(samples) | {"seed": np.uint32(0)}
    batch = {key: np.broadcast_to(x, (members, *x.shape)) for key, x in batch.items()}
    return dispatch(stepper, state, batch)
