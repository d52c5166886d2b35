"""The prediction paper's ConvLSTM and U-Net in PyTorch, and the cost of one MeanFlow frame."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

from benchmarks import torch_tools
from benchmarks.forecast import DRAWS
from benchmarks.programs import config_of, grid_of
from benchmarks.results import Results
from benchmarks.torch_tools import DEVICE

TIME = 256


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, attend: bool = False) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(8, inputs), nn.SiLU(), _conv(inputs, outputs), nn.GroupNorm(8, outputs)
        )
        self.film, self.second = nn.Linear(TIME, 2 * outputs), _conv(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.attention = _Attention(outputs) if attend else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        scale, shift = self.film(time)[..., None, None].chunk(2, 1)
        return self.attention(self.skip(x) + self.second(silu(self.first(x) * (1 + scale) + shift)))


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(8, width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)[:, None]
        attended = self.merge(scaled_dot_product_attention(*self.project(tokens).chunk(3, -1)))
        return x + attended[:, 0].transpose(1, 2).reshape(x.shape)


class Frame(nn.Module):
    """One step of the rollout: read Z and μ, generate a frame, and encode it."""

    def __init__(self, w: int, hidden: int) -> None:
        super().__init__()
        self.gates, self.norm = _conv(2 + hidden, 4 * hidden), nn.GroupNorm(1, hidden)
        self.latent, self.mean = _conv(hidden, hidden), _conv(hidden, 2)
        self.embeddings = nn.ModuleList(
            nn.Sequential(nn.Linear(TIME, TIME), nn.SiLU(), nn.Linear(TIME, TIME)) for _ in "tr"
        )
        self.register_buffer("rates", 1000 * torch.logspace(0, -4, TIME // 2))
        self.stem, self.down = _conv(2 + hidden, w), nn.Conv2d(w, w, 4, 2, 1)
        self.fine = nn.ModuleList([_Block(w, w), _Block(w, w)])
        self.coarse = nn.ModuleList(_Block(n * w, 2 * w, True) for n in (1, 2))
        self.middle = nn.ModuleList(_Block(2 * w, 2 * w, attend) for attend in (True, False))
        self.rising = nn.ModuleList(_Block(n * w, 2 * w, True) for n in (4, 2, 2))
        self.up = nn.ConvTranspose2d(2 * w, 2 * w, 4, 2, 1)
        self.last = nn.ModuleList(_Block(n * w, w) for n in (3, 1, 1))
        self.head = nn.Sequential(nn.GroupNorm(8, w), nn.SiLU(), _conv(w, 2))

    def forward(
        self, cell: Tensor, hidden: Tensor, noise: Tensor, times: Tensor
    ) -> tuple[Tensor, ...]:
        features = self.norm(hidden)
        source = self.mean(features) + noise
        frame = source - self._velocity(source, self.latent(features), times)
        admit, keep, emit, candidate = self.gates(torch.cat([frame, hidden], 1)).chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return cell, emit.sigmoid() * cell.tanh(), frame

    def _velocity(self, source: Tensor, latent: Tensor, times: Tensor) -> Tensor:
        angles = times[..., None] * self.rates
        waves = torch.cat([angles.cos(), angles.sin()], -1)
        time = silu(self.embeddings[0](waves[:, 0]) + self.embeddings[1](waves[:, 1]))

        def through(blocks: nn.ModuleList, x: Tensor) -> Tensor:
            for block in blocks:
                x = block(x, time)
            return x

        fine = through(self.fine, self.stem(torch.cat([source, latent], 1)))
        coarse = through(self.coarse, self.down(fine))
        x = through(self.rising, torch.cat([through(self.middle, coarse), coarse], 1))
        return self.head(through(self.last, torch.cat([self.up(x), fine], 1)))


def frames(results: Results) -> None:
    config = config_of("forecast_meanflow", results.small)
    for compiled in (False, True):
        sizes = config.network
        network, dtype = torch_tools.for_inference(Frame(sizes.width, sizes.hidden), compiled)
        for draws in DRAWS[: 1 if results.small else None]:
            shape = 2, draws, sizes.hidden, *grid_of(config)
            cell, hidden = torch.randn(shape, device=DEVICE, dtype=dtype)
            work = partial(_frame, network, cell, hidden, cell.new_tensor([[1.0, 0.0]]))
            figures = torch_tools.time_inference(work, draws, compiled)
            results.add("forecast_meanflow, a frame", torch_tools.name(compiled), **figures)


def _frame(network: Any, cell: Tensor, hidden: Tensor, times: Tensor) -> tuple[Tensor, ...]:
    return network(cell, hidden, torch.randn_like(cell[:, :2]), times)
