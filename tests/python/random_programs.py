"""Seeded programs of layout, layer and in-place steps, on inputs with two dynamic axes."""

import random

import torch
from torch.nn import functional as F

# Primes, so that a size in the example tells which axes it was computed from.
EXAMPLE = (7, 11)
OTHER_SIZES = [(5, 13), (1, 6), (3, 3)]


def program_inputs(batch, length):
    return torch.randn(batch, length, 4), torch.randn(batch, 6, length)


def _fixed(size):
    return size <= 6 or size == 8


def _weight(r, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(r.randrange(99))) / 2


def _layout(r, x):
    axis, other = r.randrange(x.dim()), r.randrange(x.dim())
    order, count = r.sample(range(x.dim()), x.dim()), r.choice([1, 2, -1])
    start, end = r.choice([None, 1, -2, 2]), r.choice([None, -1, 3, 99])
    step, mode = r.choice([1, 1, 2]), r.choice(["constant", "replicate"])
    steps = {
        "permute": lambda x, y: x.permute(order),
        "transpose": lambda x, y: x.transpose(axis, other),
        "flatten": lambda x, y: x.flatten(min(axis, other), max(axis, other)),
        "unsqueeze": lambda x, y: x.unsqueeze(axis),
        "reshape_as": lambda x, y: x.reshape(y.shape),
        "rows": lambda x, y: x.reshape(x.shape[0], -1),
        "slice": lambda x, y: x[(slice(None),) * axis + (slice(start, end, step),)],
        "slice_to_size": lambda x, y: x[(slice(None),) * axis + (slice(y.shape[0] // 2 + 1),)],
        "select": lambda x, y: x.select(axis, min(count, 0)),
        "expand": lambda x, y: x.unsqueeze(axis).expand(*x.shape[:axis], 2, *x.shape[axis:]),
        "cat": lambda x, y: torch.cat([x, y], axis),
        "stack": lambda x, y: torch.stack([x, y], axis),
        "flip": lambda x, y: x.flip(axis),
        "roll": lambda x, y: x.roll(count, axis),
        "repeat": lambda x, y: x.repeat_interleave(2, axis),
        "pad": lambda x, y: F.pad(x, (1, 2), mode),
        "positions": lambda x, y: x.index_select(axis, torch.arange(x.shape[axis])),
        "clone": lambda x, y: x.clone(),
    }
    if _fixed(x.shape[axis]):
        steps["halves"] = lambda x, y: x.unflatten(axis, (2, -1))
        steps["chunks"] = lambda x, y: torch.cat(x.chunk(2, axis)[::-1], other)
    return steps


def _arithmetic(r, x):
    axis, number, keep = r.randrange(x.dim()), r.choice([0.5, 2, -1, 3]), r.random() < 0.5
    steps = {
        "scale": lambda x, y: x * number,
        "shift": lambda x, y: x + number,
        "shift_by_tensor": lambda x, y: x - torch.tensor([number]),
        "add": lambda x, y: x + y,
        "tanh": lambda x, y: x.tanh(),
        "where": lambda x, y: torch.where(~(x > 0.3), y, x),
        "mean": lambda x, y: x.sum(axis, keepdim=keep) / (x.shape[axis] + 1),
        "softmax": lambda x, y: x.softmax(axis),
        "cumsum": lambda x, y: x.cumsum(axis) / 4,
        "tril": lambda x, y: x.tril(),
        "product": lambda x, y: x @ y.mT / 4,
        "projection": lambda x, y: F.linear(x, y.flatten(0, -2)),
        "attention": lambda x, y: (x @ y.mT * 0.5).softmax(-1) @ y,
        "sdpa": lambda x, y: F.scaled_dot_product_attention(x, y, y, is_causal=keep),
        "add_positions": lambda x, y: x + torch.arange(x.shape[-1]) / 8,
    }
    if _fixed(last := x.shape[-1]):
        weight, bias, gain = _weight(r, 4, last), _weight(r, 4), _weight(r, last)
        steps["linear"] = lambda x, y: F.linear(x, weight, bias if keep else None)
        steps["gain"] = lambda x, y: x * gain + gain
        steps["layer_norm"] = lambda x, y: F.layer_norm(x, [last], gain, eps=0.1)
    if x.dim() == 3 and _fixed(channels := x.shape[1]):
        kernel, mean = _weight(r, 4, channels, 3), _weight(r, channels)
        steps["conv"] = lambda x, y: F.conv1d(x, kernel, padding=1)
        steps["batch_norm"] = lambda x, y: F.batch_norm(x, mean, mean.abs() + 1, mean, mean)
    return steps


def _writes(r, x):
    return {
        "mul_": lambda x, y: x.mul_(0.5),
        "copy_": lambda x, y: x.copy_(y.sin()),
        "assign": lambda x, y: x.__setitem__((..., slice(1)), 2.0) or x,
    }


class RandomProgram(torch.nn.Module):
    """Keeps the steps that PyTorch runs at every size."""

    def __init__(self, seed, length=10):
        super().__init__()
        self.eval()
        self.steps = []
        r = random.Random(seed)
        while len(self.steps) < length:
            values = self._values(*program_inputs(*EXAMPLE))
            first = len(values) - 1 if r.random() < 0.7 else r.randrange(len(values))
            family = r.choices([_layout, _arithmetic, _writes], [6, 5, 1])[0]
            name, function = r.choice(list(family(r, values[first]).items()))
            self.steps.append((name, first, r.randrange(len(values)), function))
            if not all(self._runs(sizes) for sizes in (EXAMPLE, *OTHER_SIZES)):
                self.steps.pop()

    def _runs(self, sizes):
        try:
            value = self._values(*program_inputs(*sizes))[-1]
        except (RuntimeError, IndexError, ValueError):
            return False
        return 1 <= value.dim() <= 5 and 0 < value.numel() < 20_000

    def _values(self, first, second):
        values = [first.sin(), second.sin()]
        for _, x, y, function in self.steps:
            values.append(function(values[x], values[y]))
        return values

    def forward(self, first, second):
        values = self._values(first, second)
        return values[-1], values[len(values) // 2], values[0]

    def __repr__(self):
        return "; ".join(f"v{i + 2}={n}(v{x},v{y})" for i, (n, x, y, _) in enumerate(self.steps))
