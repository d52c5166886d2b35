"""The default site model: it moves the paths of a nearby training user, in one network evaluation.

    jchgen train --data SITE

It trains in under a minute on 2 CPU cores. docs/benchmarks.md has its scores.
"""

from jchgen.site.paths.config import PathConfig
from jchgen.training.config import Optimizer

config = PathConfig(
    epochs=12,
    batch_size=16,
    validations=1,
    optimizer=Optimizer(learning_rate=2e-3, warmup=0.05, decay="cosine", beta2=0.98, clip_norm=1.0),
)
