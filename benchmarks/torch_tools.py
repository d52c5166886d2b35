"""The two ways to run a PyTorch baseline: eager in float32, and as fast as PyTorch can."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.timing import timed

CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if CUDA else "cpu")
# As in jchgen. Most CPUs only emulate bfloat16.
FAST_DTYPE = torch.bfloat16 if CUDA else torch.float32
torch.backends.cudnn.benchmark = True


def name(compiled: bool) -> str:
    return "PyTorch compiled" if compiled else "PyTorch eager"


def for_inference(module: torch.nn.Module, compiled: bool) -> tuple[Any, torch.dtype]:
    module = module.to(DEVICE).eval().requires_grad_(False)
    if not compiled:
        return module, torch.float32
    module = module.to(dtype=FAST_DTYPE, memory_format=torch.channels_last)
    return torch.compile(module, dynamic=False, options={"freezing": True}), FAST_DTYPE


def time_inference(
    work: Callable[[], Any], batch: int, compiled: bool, **options: Any
) -> dict[str, float]:
    """A compiled loop is replayed whole from one CUDA graph, so no launch goes through Python."""
    with torch.no_grad():
        if not (compiled and CUDA):
            return time_work(work, batch, **options)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                work()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return time_work(graph.replay, batch)


def time_work(work: Callable[[], Any], batch: int, **options: Any) -> dict[str, float]:
    def synchronised() -> None:
        work()
        if CUDA:
            torch.cuda.synchronize()

    return timed(synchronised, batch, **{"warm_ups": 3 if CUDA else 1} | options)
