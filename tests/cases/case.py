"""What the files of cases share."""

import math
from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Case:
    """Export `model` on inputs[0] at `opset`, then compare with eager PyTorch on all `inputs`.

    `inputs` holds tuples of tensors. `dynamic` is {position in the tuple: {axis: name}}.
    """

    name: str
    model: nn.Module
    inputs: list[tuple[torch.Tensor, ...]]
    opset: int
    dynamic: dict[int, dict[int, str]] | None = None


def noise(*shape, phase=0.0, dtype=torch.float32):
    """Irregular values in [-1, 1] that do not depend on a random number generator."""
    k = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return torch.sin(0.731 * k * k + phase * k).reshape(shape).to(dtype)


def ready(model):
    """Give every parameter a fixed value and switch to inference."""
    with torch.no_grad():
        for i, parameter in enumerate(model.parameters()):
            parameter.copy_(0.5 * noise(*parameter.shape, phase=i + 0.5))
    return model.eval()
