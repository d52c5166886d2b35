"""cDDIM of Beyraghi et al.: their U-Net, diffusion, 150 DDIM steps.

    python -m jchgen.train --config configs/cddim.py --train-size 200

Meant for a GPU: 200 samples take 6,000 steps. The paper finds it about as faithful as cFMM.
"""

from jchgen.methods.diffusion import Diffusion
from jchgen.nets.unet import UNet
from jchgen.site.flow import FlowConfig
from jchgen.training.config import Optimizer

config = FlowConfig(
    network=UNet(width=256),
    # A network that outputs the noise, on the full linear schedule, has its errors magnified 150
    # times. docs/papers.md has the figures. Channels are divided by their peak, so no value lies
    # beyond 1.
    method=Diffusion(
        steps=150,
        schedule="cosine",
        predicts="velocity",
        condition_dropout=0.1,
        guidance=0.0,
        clip=1.0,
    ),
    epochs=3000,
    batch_size=100,
    validations=10,
    keep="best",
    optimizer=Optimizer(learning_rate=1e-4),
)
