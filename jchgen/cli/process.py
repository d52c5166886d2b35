"""What the command sets for its whole process. As a library, jchgen leaves all this alone."""

import ctypes
import importlib.util
import os
import platform
import signal
from pathlib import Path

from jchgen.base.errors import install_command

CACHE_BYTES = 2**30
DEVICE_FILES = Path("/dev")
# The numbers of glibc's mallopt.
TRIM_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -4, -8


def set_up() -> None:
    # A scheduler's stop then clears partial files away, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        _keep_compiled_programs()


def reuse_memory() -> None:
    """glibc would return XLA's large buffers after every call, and fault their pages in again.

    Call it before any thread starts: other arenas than the first cannot hold them.
    """
    if platform.libc_ver()[0] == "glibc" and "malloc" not in os.environ.get("GLIBC_TUNABLES", ""):
        for setting, value in ((ARENA_MAX, 1), (MMAP_MAX, 0), (TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(setting, value)


def mention_unused_gpu() -> None:
    has_gpu = any(DEVICE_FILES.glob("nvidia[0-9]*"))
    if has_gpu and not _has_accelerator_plugin() and "JAX_PLATFORMS" not in os.environ:
        from jchgen.base.console import note  # or `jchgen --help` would load rich

        note(f"This machine has a GPU, but its jax runs only on the CPU. {install_command('cuda')}")


def _has_accelerator_plugin() -> bool:
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def _keep_compiled_programs() -> None:
    """Through the environment, which JAX reads if a command imports it."""
    import platformdirs

    folder = platformdirs.user_cache_path("jchgen")
    try:
        # Private, as programs hold parts of the user's data, and are run when they are loaded.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # JAX stamps an entry once it is whole, and stops caching if one has no stamp.
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
    except OSError:  # batch jobs often have no home to write to
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    # On some Intel CPUs, XLA logs a false alarm for each program that it loads (jax issue 38445).
    # The level that hides it would hide an accelerator's errors too.
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not _has_accelerator_plugin():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
