"""A small MLP that makes a channel in one MeanFlow step.

    jchgen train --config site_meanflow --data SITE

It trains in about a minute on 2 CPU cores. docs/benchmarks.md has its scores.
"""

from jchgen.methods.mean_flow import MeanFlow
from jchgen.nets.mlp import Mlp
from jchgen.site.codec import Representation
from jchgen.site.flow import FlowConfig
from jchgen.training.config import Optimizer

config = FlowConfig(
    network=Mlp(),
    method=MeanFlow(weight_power=0.5),
    representation=Representation(scale="power", direct_frame=True, align_phase=True, jitter=0.35),
    steps=2000,
    batch_size=256,
    optimizer=Optimizer(
        learning_rate=1.5e-3,
        warmup=0.05,
        decay="cosine",
        beta2=0.95,
        weight_decay=0.01,
        clip_norm=1.0,
        ema_decay=0.99,
    ),
)
