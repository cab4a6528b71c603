"""Tensors of each dtype's awkward values, for the tests of exact types."""

import math

import torch

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.float32, torch.float64]


def edge_values(dtype):
    if dtype == torch.bool:
        return [False, True]
    if dtype.is_floating_point:
        return [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.0, 100.0, -1000.0, math.inf, -math.inf, math.nan]
    limits = torch.iinfo(dtype)
    values = [
        0,
        1,
        -1,
        2,
        -3,
        7,
        100,
        -100,
        2**24 + 1,
        2**31,
        -(2**32) - 1,
        2**53 + 1,
        -(2**53) - 3,
    ]
    values += [limits.min, limits.min + 1, limits.max - 1, limits.max]
    return [value for value in values if limits.min <= value <= limits.max]


def all_pairs(dtype):
    """Two square tensors that between them hold each pair of edge values."""
    values = torch.tensor(edge_values(dtype), dtype=dtype)
    return tuple(side.contiguous() for side in torch.meshgrid(values, values, indexing="ij"))


def random_tensor(random, dtype, shape):
    values = random.choices(edge_values(dtype), k=math.prod(shape))
    return torch.tensor(values, dtype=dtype).reshape(shape)
