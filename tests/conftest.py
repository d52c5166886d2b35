"""A small analytic site, a run trained on it, and a way to call the command."""

import os
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import settings

from jchgen.cli import execute
from jchgen.data.dataset import Dataset
from jchgen.data.npz import write_npz
from jchgen.radio.panels import Panel, Site
from jchgen.radio.steering import direct_path
from jchgen.site.training import train
from jchgen.tasks import load_config
from tests import yard

# Tolerances and device counts are a CPU's, and the workers would fight over a GPU.
os.environ |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
jax.config.update("jax_platforms", "cpu")
# Most of the tests' time is compiling, which this halves. CI compiles as users do.
if not os.environ.get("CI"):
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

SITE = Site(Panel(2, 4), Panel(1, 2), bs_position=(0.0, 0.0, 10.0), carrier_hz=3.5e9)


def pytest_configure(config):
    """All workers, and the commands that they start, share compiled programs between runs."""
    cache = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("jax")),
        "jax_compilation_cache_max_size": 2**30,  # a limit also makes JAX lock the folder
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in cache.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture
def require():
    """A user's machine may lack a module; CI may not."""
    return lambda module: os.environ.get("CI") or pytest.importorskip(module)


@pytest.fixture(scope="session")
def site():
    return SITE


@pytest.fixture(scope="session")
def make_samples():
    def make(count, seed=0):
        """Users in front of the BS; those at y < 0 get only a mirror image's path."""
        rng = np.random.default_rng(seed)
        positions = rng.uniform((10, -50, 1.5), (80, 50, 1.5), (count, 3)).round(3)
        los = positions[:, 1] > 0
        from_bs = positions - SITE.bs_position
        path = direct_path(SITE, np.where(los[:, None], from_bs, from_bs * (1, -1, 1)))
        gain = np.exp(2j * np.pi * rng.random(count)) * 1e-2 / np.linalg.norm(from_bs, axis=1)
        channels = (gain[:, None, None] * path).astype(np.complex64)
        return {"channels": channels, "positions": positions, "los": los}

    return make


@pytest.fixture(scope="session")
def site_file(tmp_path_factory, make_samples):
    path = tmp_path_factory.mktemp("data") / "site.npz"
    write_npz(path, SITE, 400, [make_samples(400)])
    return path


@pytest.fixture(scope="session")
def small_config():
    config = load_config("site_meanflow")
    network = replace(config.network, width=64, blocks=1, embedding=32)
    return replace(config, network=network, batch_size=64, steps=1000, validations=1)


@pytest.fixture(scope="session")
def site_run(tmp_path_factory, make_samples, small_config):
    run = tmp_path_factory.mktemp("runs") / "site"
    train(small_config, Dataset.in_memory("site", SITE, make_samples(400)), run)
    return run


@pytest.fixture(scope="session")
def fast_run(tmp_path_factory, make_samples):
    run = tmp_path_factory.mktemp("runs") / "fast"
    train(load_config("site_fast"), Dataset.in_memory("site", SITE, make_samples(100)), run)
    return run


@pytest.fixture(scope="session")
def twin_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "twin"
    train(replace(load_config("site_fast"), holdout=0.0), yard.dataset(), run)
    return run


@pytest.fixture
def jchgen_command(tmp_path, monkeypatch):
    """Runs in an empty folder."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    return lambda *arguments: execute(list(map(str, arguments)))


@pytest.fixture
def refusal(jchgen_command, tmp_path, capsys):
    """The message of a command that must exit with status 2 and change no file."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(*arguments):
        before = files()
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            jchgen_command(*arguments)
        assert exit_.value.code == 2
        assert files() == before
        return capsys.readouterr().err

    return run
