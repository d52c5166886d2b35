"""The site paper's U-Net, samplers and training step in PyTorch."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, max_pool2d, mse_loss

from benchmarks import torch_tools
from benchmarks.programs import config_of
from benchmarks.results import Results
from benchmarks.site import paper_count
from benchmarks.timing import STEP_SECONDS, STEP_WARM_UPS
from benchmarks.torch_tools import CUDA, DEVICE

IMAGE = (2, 4, 32)
DIFFUSION = config_of("cddim").method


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


def _ddim(velocity: Callable[[Tensor, float], Tensor], x: Tensor, steps: int) -> Tensor:
    scales = DIFFUSION.signal_and_noise().tolist()
    for level, lower in pairwise(DIFFUSION.step_levels(steps).tolist()):
        (alpha, sigma), (next_alpha, next_sigma) = scales[level], scales[lower]
        clean = (alpha * x - sigma * velocity(x, level / DIFFUSION.levels)).clamp(-1, 1)
        x = next_sigma / sigma * x + (next_alpha - next_sigma * alpha / sigma) * clean
    return x


def sampling(results: Results, name: str) -> None:
    config, sampler = config_of(name, results.small), _euler if name == "cfmm" else _ddim
    # A CPU's best batch may be one that its caches hold.
    smaller = [16] * (name == "cfmm" and not CUDA and not results.small)
    for compiled in (False, True):
        network, dtype = torch_tools.for_inference(UNet(config.network.width), compiled)
        for batch in (1, *smaller, paper_count(results)):
            position = torch.randn(batch, 3, device=DEVICE, dtype=dtype)
            work = partial(_sample, sampler, network, position)
            with torch.no_grad():
                work(2)  # a warm-up, which need not be a whole call
            timing = partial(work, config.method.steps), batch, compiled
            figures = torch_tools.time_inference(*timing, warm_ups=0)
            results.add(f"{name}, on the device", torch_tools.name(compiled), **figures)


def _sample(sampler: Any, network: Any, position: Tensor, steps: int) -> Tensor:
    def field(x: Tensor, t: float) -> Tensor:
        return network(x.contiguous(), position.new_full((len(x), 1), t), position)

    return sampler(field, position.new_empty(len(position), *IMAGE).normal_(), steps)


def training(results: Results) -> None:
    config = config_of("cfmm", results.small)
    for compiled in (False, True):
        figures = _time_training(config.network.width, config.batch_size, compiled)
        results.add("cfmm, a step", torch_tools.name(compiled), **figures)


def _time_training(width: int, batch: int, compiled: bool) -> dict[str, float]:
    module = UNet(width).to(DEVICE)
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

    return torch_tools.time_work(step, batch, budget=STEP_SECONDS, warm_ups=STEP_WARM_UPS)
