"""The default site model: a twin, which carries the paths of nearby users to any position.

    jchgen train --data SITE

200 users train in about a minute on 2 CPU cores. docs/benchmarks.md has its scores. The steps teach
only how far a draw's gain spreads.
"""

from jchgen.site.twin.config import TwinConfig
from jchgen.training.config import Optimizer

config = TwinConfig(
    epochs=200,
    batch_size=128,
    validations=1,
    optimizer=Optimizer(learning_rate=0.08, decay="cosine"),
)
