"""What a predictor found in raw CSI, and repaired."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtyping import Bool

Flags = Bool[Any, "*sequences"]


class Findings(NamedTuple):
    unlocked: Flags
    jitter: Flags
    jumps: Flags
    antenna_jumps: Flags
    bad_frames: Flags
    repeated_frames: Flags
    missing_frames: Flags
    missing_values: Flags
    null_tones: Flags
    constant_tones: Flags
    too_fast: Flags
    """For a model with a fixed band, which cannot mend it."""


WORDS = Findings(
    unlocked="a new phase and timing in each frame",
    jitter="jitter of gain or phase",
    jumps="steps or spikes of gain or phase",
    antenna_jumps="jumps of single antennas",
    bad_frames="frames that fit no others",
    repeated_frames="repeated frames",
    missing_frames="missing frames",
    missing_values="partly missing frames",
    null_tones="null tones or antennas",
    constant_tones="constant tones",
    too_fast="Doppler shifts beyond the band",
)


def describe(counts: Sequence[int], sequences: int) -> str:
    """From the number of sequences with each finding."""
    found = [f"{what} in {count:,}" for what, count in zip(WORDS, counts, strict=True) if count]
    return f"Of {sequences:,} sequence(s), found {'; '.join(found) or 'nothing to repair'}."
