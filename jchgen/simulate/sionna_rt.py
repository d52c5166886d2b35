"""Imports Sionna RT, with a message in place of the failures that it is known for."""

from jchgen.base.errors import UserError, install_command

__all__ = ["dr", "mi", "rt"]

# Sionna RT 2.2 emits `fminimum`, on which LLVM's x86 back end aborts the process before version 17.
OLDEST_LLVM = 17
LLVM_REMEDY = (
    f"Ray tracing on a CPU needs LLVM {OLDEST_LLVM} or newer. Install it (Debian, Ubuntu: "
    "apt install libllvm19), and if an older one is still found, set DRJIT_LIBLLVM_PATH to it."
)

try:
    import drjit as dr
    import mitsuba as mi

    if not any(map(dr.has_backend, (dr.JitBackend.CUDA, dr.JitBackend.Metal, dr.JitBackend.LLVM))):
        raise UserError(f"No LLVM was found. {LLVM_REMEDY}")
    import sionna.rt as rt
except ModuleNotFoundError as error:
    raise UserError(f"Ray tracing needs Sionna RT ({error}). {install_command('rt')}") from error

if mi.variant().startswith("llvm") and (found := dr.detail.llvm_version()[0]) < OLDEST_LLVM:
    raise UserError(f"LLVM {found} would abort. {LLVM_REMEDY}")
