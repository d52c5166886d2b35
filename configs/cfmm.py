"""cFMM of Beyraghi et al.: their U-Net, flow matching, 10 Euler steps.

    python -m jchgen.train --config configs/cfmm.py --train-size 200

Meant for a GPU: 200 samples take 6,000 steps. The paper reports a cosine of about 0.9 on its site.
"""

from jchgen.methods.flow_matching import FlowMatching
from jchgen.nets.unet import UNet
from jchgen.site.flow import FlowConfig
from jchgen.training.config import Optimizer

config = FlowConfig(
    network=UNet(width=256),
    method=FlowMatching(steps=10),
    epochs=3000,
    batch_size=100,
    validations=10,
    keep="best",
    optimizer=Optimizer(learning_rate=1e-4),
)
