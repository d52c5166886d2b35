"""Panels, steering vectors and beamspace. Each function takes NumPy or JAX arrays."""
