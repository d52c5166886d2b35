"""The unitary 2D Fourier transform of both panels (eq. 3 of the site paper)."""

from typing import Any

import numpy as np
from jaxtyping import Complex

from jchgen.radio.panels import Panel, Site


def to_beams(site: Site, channels: Complex[Any, "*batch ue bs"]) -> Complex[Any, "*batch ue bs"]:
    """Beams are numbered like antennas, in FFT order. Polarisations stay apart."""
    return _both_sides(codebook(site.ue_panel), channels, codebook(site.panels.bs))


def to_antennas(site: Site, beams: Complex[Any, "*batch ue bs"]) -> Complex[Any, "*batch ue bs"]:
    return _both_sides(codebook(site.ue_panel).conj(), beams, codebook(site.panels.bs).conj())


def codebook(panel: Panel) -> Complex[np.ndarray, "antennas antennas"]:
    """Symmetric and unitary, so its conjugate is its inverse."""
    columns, rows = (np.fft.fft(np.eye(n), norm="ortho") for n in (panel.columns, panel.rows))
    return np.kron(np.eye(panel.polarisations), np.kron(columns, rows))


def _both_sides(
    left: Complex[np.ndarray, "ue ue"],
    matrices: Complex[Any, "*batch ue bs"],
    right: Complex[np.ndarray, "bs bs"],
) -> Complex[Any, "*batch ue bs"]:
    xp = matrices.__array_namespace__()
    exact = {"optimize": True} if xp is np else {"precision": "highest"}
    return xp.einsum("vu,...ub,bc->...vc", left, matrices, right, **exact)
