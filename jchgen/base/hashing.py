"""The identity of some arrays, by which a resumed job knows its inputs."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike


def fingerprint(arrays: Iterable[ArrayLike]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
