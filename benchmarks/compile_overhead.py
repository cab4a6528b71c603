"""Measures what opcast.compile adds to onnxruntime: for a whole model, and for each boundary.

python -m benchmarks.compile_overhead [MODEL ...]
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime
import torch

import opcast
from benchmarks import reference_models

LINKS = 20


def medians(functions: list[Callable[[], Any]], rounds: int, repeats: int) -> list[float]:
    """Seconds for a call. The functions take turns, so that other load hits them alike."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, samples in zip(functions, times, strict=True):
            time.sleep(0.1)  # lets the other session's threads stop spinning
            function()
            for _ in range(repeats):
                start = time.perf_counter()
                function()
                samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def whole_model(name: str) -> None:
    reference = reference_models.build(name)
    inputs, shapes = reference.inputs[0], reference.dynamic_shapes
    module = opcast.compile(reference.model, inputs, dynamic_shapes=shapes)
    program = opcast.export(reference.model, inputs, dynamic_shapes=shapes)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    feeds = {name: value.numpy() for name, value in zip(program.input_names, inputs, strict=True)}
    plain, compiled = medians([partial(session.run, None, feeds), partial(module, *inputs)], 20, 5)
    print(
        f"{name}: session {plain * 1e3:.2f} ms, compiled {compiled * 1e3:.2f} ms "
        f"({compiled / plain - 1:+.1%})"
    )


class Chain(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(LINKS):
            x = (x + 1).flip(0)
        return x


def boundary(dtype: torch.dtype, target: str) -> None:
    """The time includes the small ops on both sides, so it is an upper bound."""
    x = torch.ones(4, 8, dtype=dtype)
    module = opcast.compile(
        Chain().eval(), x, target=target, torch_executed_ops=["aten::flip"], min_block_size=1
    )
    (seconds,) = medians([partial(module, x)], 5, 200)
    steps = len(module.manifest["steps"])
    print(f"boundary, {dtype} on {target}: {seconds / steps * 1e6:.1f} us over {steps} steps")


if __name__ == "__main__":
    for model_name in sys.argv[1:] or ["resnet50", "bert"]:
        whole_model(model_name)
    boundary(torch.float32, "onnxruntime")
    boundary(torch.int64, "tensorrt-8")
