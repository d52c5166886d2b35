# /// script
# requires-python = ">=3.12,<3.15"
# dependencies = ["sionna-no-rt==1.2.2", "tensorflow", "numpy<2.6"]
# ///
"""Print the seconds of each call of Sionna's UMa under XLA, for batches of 4×32×64 channels.

Only Sionna 1 runs under XLA, and it cannot share an environment with jchgen's Sionna. The users
keep their places and large-scale parameters between calls, which favours the peer.
"""

import json
import sys
import time

import tensorflow as tf
from sionna import phy
from sionna.phy.channel import tr38901

CARRIER_HZ, SECONDS = 3.5e9, 2


def seconds(batch: int) -> list[float]:
    ue, bs = (tr38901.AntennaArray(*x, "single", "V", "omni", CARRIER_HZ) for x in ((2, 2), (4, 8)))
    channel = tr38901.UMa(CARRIER_HZ, "low", ue, bs, "downlink")
    channel.set_topology(*phy.channel.gen_single_sector_topology(batch, 1, "uma"))
    tones = phy.channel.subcarrier_frequencies(64, 360e3)

    @tf.function(jit_compile=True)
    def draw() -> tf.Tensor:
        return phy.channel.cir_to_ofdm_channel(tones, *channel(1, 1.0))

    assert draw().numpy().size == batch * 4 * 32 * 64
    times, deadline = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < deadline:
        draw().numpy()
        times.append(time.perf_counter() - start)
    return times


if __name__ == "__main__":
    print(json.dumps({batch: seconds(int(batch)) for batch in sys.argv[1:]}))
