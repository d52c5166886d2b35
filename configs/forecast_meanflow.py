"""μ-MeanFlow of Sattari et al.: a ConvLSTM and a U-Net make each frame in one step.

    jchgen train --config forecast_meanflow

Its variants are --no-prior, --point (the ConvLSTM alone), and --network.width 24 or 48.
Meant for a GPU. The authors' log has an NMSE of −10.4 dB at an SNR of 20 dB.
"""

from jchgen.forecast.autoregressive import AutoregressiveConfig
from jchgen.methods.mean_flow import MeanFlow
from jchgen.training.config import Optimizer

config = AutoregressiveConfig(
    method=MeanFlow(
        predicts="velocity", times="logit_normal", own_tangent=False, interval_share=0.25
    ),
    steps=50_000,
    batch_size=256,
    validations=25,
    keep="best",
    optimizer=Optimizer(
        learning_rate=2e-4, warmup=0.02, decay="cosine", beta2=0.95, clip_norm=1.0, ema_decay=0.9999
    ),
)
