"""One subcarrier of a wideband site, for what knows no delays."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Complex

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, LazyBlocks
from jchgen.radio.panels import Site


def at_subcarrier(dataset: Dataset[Site], index: int) -> Dataset[Site]:
    """Without the axis of subcarriers."""
    count = len(dataset.info.subcarriers_hz or [0])
    if index >= count:
        raise UserError(f"--subcarrier {index}: {dataset.name} has {count}, counted from 0.")
    if dataset.info.subcarriers_hz is None:
        return dataset

    def read(number: int) -> Columns:
        block = dataset.blocks[number]
        return block | {"channels": block["channels"][..., index].copy()}

    blocks = LazyBlocks([partial(read, number) for number in range(len(dataset.blocks))])
    return replace(dataset, info=dataset.info.narrowband, blocks=blocks)


def narrowband(dataset: Dataset[Site], taker: str) -> Dataset[Site]:
    return at_subcarrier(dataset, carrier_index(dataset, taker))


def carrier_index(dataset: Dataset[Site], taker: str) -> int:
    """The subcarrier nearest to the carrier that is not left empty. A note names it and `taker`."""
    if (offsets := dataset.info.subcarriers_hz) is None:
        return 0
    used = (block["channels"].any(axis=(0, 1, 2)) for block in dataset.blocks)
    index = int(np.where(next(filter(np.any, used), True), np.abs(offsets), np.inf).argmin())
    note(
        f"{taker} is narrowband, and takes subcarrier {index} of {len(offsets):,}, at "
        f"{offsets[index] / 1e6:+g} MHz from the carrier, from {dataset.name}."
    )
    return index


def mid_band(
    site: Site, channels: Complex[np.ndarray, "..."]
) -> Complex[np.ndarray, "*batch ue bs"]:
    """Each channel at its middle subcarrier, or at the nearest one where that is empty."""
    if site.subcarriers_hz is None:
        return channels
    count = channels.shape[-1]
    used = channels.any(axis=(-3, -2), keepdims=True)
    index = np.where(used, abs(np.arange(count) - count // 2), count).argmin(-1, keepdims=True)
    return np.take_along_axis(channels, index, axis=-1)[..., 0]
