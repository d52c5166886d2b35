"""The site paper's U-Net, samplers and training step in PyTorch."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, max_pool2d, mse_loss

from benchmarks import torch_tools
from benchmarks.torch_tools import CUDA, DEVICE
from jchgen.methods.diffusion import LEVELS, signal_and_noise

IMAGE = (2, 4, 32)


def _units(*widths: int) -> nn.Sequential:
    def unit(a: int, b: int) -> nn.Sequential:
        return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.GELU())

    return nn.Sequential(*(unit(a, b) for a, b in pairwise(widths)))


def _embedding(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))


class _Up(nn.Module):
    def __init__(self, inputs: int, w: int) -> None:
        super().__init__()
        self.scale, self.shift = _embedding(3, inputs), _embedding(1, inputs)
        self.upsample = nn.ConvTranspose2d(2 * inputs, w, 2, stride=2)
        self.units = _units(w, w, w, w, w)

    def forward(self, x: Tensor, skip: Tensor, t: Tensor, position: Tensor) -> Tensor:
        x = self.scale(position)[..., None, None] * x + self.shift(t)[..., None, None]
        return self.units(self.upsample(torch.cat([x, skip], 1)))


class UNet(nn.Module):
    def __init__(self, w: int = 256) -> None:
        super().__init__()
        self.stem, self.down1, self.down2 = (
            _units(2, w, w),
            _units(w, w, w),
            _units(w, 2 * w, 2 * w),
        )
        self.bottleneck = nn.Sequential(
            nn.ConvTranspose2d(2 * w, 2 * w, (1, 8), (1, 8)), nn.GroupNorm(8, 2 * w), nn.ReLU()
        )
        self.up1, self.up2 = _Up(2 * w, w), _Up(w, w)
        self.head = nn.Sequential(
            nn.Conv2d(2 * w, w, 3, padding=1),
            nn.GroupNorm(8, w),
            nn.ReLU(),
            nn.Conv2d(w, 2, 3, padding=1),
        )

    def forward(self, image: Tensor, t: Tensor, position: Tensor) -> Tensor:
        first = self.stem[0](image)
        stem = (first + self.stem[1](first)) * 0.5**0.5
        down1 = max_pool2d(self.down1(stem), 2)
        down2 = max_pool2d(self.down2(down1), 2)
        x = self.bottleneck(gelu(down2.mean((2, 3), keepdim=True)))
        x = self.up2(self.up1(x, down2, t, position), down1, t, position)
        return self.head(torch.cat([x, stem], 1))


def _euler(velocity: Callable[[Tensor, float], Tensor], x: Tensor, steps: int) -> Tensor:
    for step in range(steps):
        x = x - velocity(x, 1 - step / steps) / steps
    return x


def _ddim(noise: Callable[[Tensor, float], Tensor], x: Tensor, steps: int) -> Tensor:
    scales = signal_and_noise().tolist()
    for level, lower in pairwise(np.linspace(LEVELS, 0, steps + 1).round().astype(int).tolist()):
        (alpha, sigma), (next_alpha, next_sigma) = scales[level], scales[lower]
        ratio = next_alpha / alpha
        x = ratio * x + (next_sigma - ratio * sigma) * noise(x, level / LEVELS)
    return x


def sampling_timer(compiled: bool) -> Callable[[str, int, int], dict[str, float]]:
    """Gives the figures for a method's name, a step count and a batch size."""
    network, dtype = torch_tools.for_inference(UNet(), compiled)

    def timer(method: str, steps: int, batch: int) -> dict[str, float]:
        position = torch.randn(batch, 3, device=DEVICE, dtype=dtype)
        sampler = {"flow_matching": _euler, "diffusion": _ddim}[method]

        def field(x: Tensor, t: float) -> Tensor:
            times = torch.full((batch, 1), t, device=DEVICE, dtype=dtype)
            return network(x.contiguous(), times, position)

        def work() -> Tensor:
            return sampler(field, torch.randn(batch, *IMAGE, device=DEVICE, dtype=dtype), steps)

        return torch_tools.time_inference(work, batch, compiled)

    return timer


def time_training(batch: int, compiled: bool) -> dict[str, float]:
    module = UNet().to(DEVICE)
    optimizer = torch.optim.Adam(module.parameters(), 1e-4, fused=compiled)
    network: Any = module
    if compiled:
        module.to(memory_format=torch.channels_last)
        network = torch.compile(module, mode="reduce-overhead", dynamic=False)
    data, position = torch.randn(batch, *IMAGE, device=DEVICE), torch.randn(batch, 3, device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        t, change = torch.rand(batch, 1, device=DEVICE), torch.randn_like(data) - data
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=compiled and CUDA):
            velocity = network(data + t[..., None, None] * change, t, position)
        mse_loss(velocity.float(), change).backward()
        optimizer.step()

    return torch_tools.time_work(step, batch)
