"""A file's array of channels, with named axes, read a slab of users at a time."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Complex, Shaped

from jchgen.base.errors import UserError
from jchgen.data.readers.stored_array import StoredArray

SLAB_BYTES = 2**24
MAX_SLAB_BYTES = 2**27
MAX_USER_BYTES = 2**30


@dataclass(frozen=True)
class NamedArray:
    parts: tuple[StoredArray, ...]
    """One array, or the real and the imaginary part."""
    axes: tuple[str, ...]
    """May run past the array's own, whose last axes of length 1 were dropped."""
    picks: dict[str, int] = field(default_factory=dict)
    """The one index that is read along these axes."""

    def __str__(self) -> str:
        return str(self.parts[0])

    @property
    def shape(self) -> tuple[int, ...]:
        stored = self.parts[0].shape
        return stored + (1,) * (len(self.axes) - len(stored))

    def size(self, axis: str) -> int:
        return math.prod(n for name, n in zip(self.axes, self.shape, strict=True) if name == axis)

    def picking(self, **picks: int) -> "NamedArray":
        return replace(self, picks=self.picks | picks)

    def checked(self) -> "NamedArray":
        first = self.parts[0]
        if not math.prod(self.shape):
            raise UserError(f"{self} is empty: its shape is {first.shape}.")
        if any(part.shape != first.shape for part in self.parts):
            raise UserError(f"{self} and {self.parts[1].name} differ in shape.")
        in_halves = len(self.parts) * self.size("complex")
        if in_halves > 2 or any(
            part.dtype.kind not in ("fiu" if in_halves == 2 else "c") for part in self.parts
        ):
            raise UserError(
                f"{self} is {first.dtype} of shape {first.shape}, and must be complex; or real, "
                "with an axis `complex` of length 2 in --axes, or with two names in --variable."
            )
        if sum(n > 1 for name, n in zip(self.axes, self.shape, strict=True) if name == "user") > 1:
            raise UserError(f"{self}: only one of --axes can be `user`.")
        if self._user_bytes > MAX_USER_BYTES:
            raise UserError(
                f"{self} has {self._user_bytes:,} bytes for one user or sequence, past the limit "
                f"of {MAX_USER_BYTES >> 30} GiB. Check --axes, or cut it into shorter sequences."
            )
        return self

    @property
    def slabs(self) -> list[range]:
        """The users of each read. Whole chunks, where they fit, so that none is unpacked twice."""
        users, rows = self.size("user"), max(SLAB_BYTES // self._user_bytes, 1)
        if users > 1 and (chunks := self.parts[0].chunks):
            chunk = chunks[self._user_axis]
            rows = min(-(-rows // chunk) * chunk, max(MAX_SLAB_BYTES // self._user_bytes, 1))
        return [range(users)[at : at + rows] for at in range(0, users, rows)]

    def read(self, users: range, *kept: str) -> Complex[np.ndarray, "users ..."]:
        """`users`, with an axis for each name in `kept`. Other axes are picked or of length 1."""
        values = [self._arranged(part, users, kept) for part in self.parts]
        halves = [half for part in values for half in part]
        if len(halves) == 1:
            return halves[0]
        joined = np.empty(halves[0].shape, np.result_type(*halves, np.complex64))
        joined.real, joined.imag = halves
        return joined

    def _arranged(
        self, part: StoredArray, users: range, kept: tuple[str, ...]
    ) -> Shaped[np.ndarray, "complex users ..."]:
        slices: list[slice] = [slice(None)] * len(part.shape)
        picks = dict(self.picks)
        for at in reversed(range(len(part.shape))):
            if (name := self.axes[at]) in picks:
                picks[name], index = divmod(picks[name], part.shape[at])
                slices[at] = slice(index, index + 1)
            elif name == "user" and part.shape[at] > 1:
                slices[at] = slice(users.start, users.stop)
        values = part.read(tuple(slices))
        values = values.reshape(values.shape + self.shape[values.ndim :])
        rank = {name: at for at, name in enumerate(("complex", "user", *kept))}
        order = sorted(range(len(self.axes)), key=lambda at: rank.get(self.axes[at], -1))
        sizes = [1 if name in self.picks else self.size(name) for name in kept]
        return values.transpose(order).reshape(self.size("complex"), len(users), *sizes)

    @property
    def _user_axis(self) -> int:
        users = [at for at, name in enumerate(self.axes) if name == "user"]
        return max(users, key=self.shape.__getitem__)

    @property
    def _user_bytes(self) -> int:
        return math.prod(self.shape) // self.size("user") * self.parts[0].dtype.itemsize
