"""μ-Diffusion of Sattari et al.: the network and training of forecast_meanflow, with 3 DDIM steps.

    jchgen train --config forecast_diffusion

It has the same variants. Meant for a GPU. The authors' log has an NMSE of −11.0 dB at 20 dB.
"""

from dataclasses import replace

from jchgen.configs import forecast_meanflow
from jchgen.methods.diffusion import Diffusion

config = replace(
    forecast_meanflow.config,
    method=Diffusion(
        steps=3,
        levels=2000,
        schedule="cosine",
        spacing="leading",
        predicts="data",
        huber=0.016,
        condition_dropout=0.0,
    ),
)
