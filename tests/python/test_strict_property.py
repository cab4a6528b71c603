"""Under strict, a random chain of ops on awkward values is right or refused."""

import os
import random

import pytest
import torch
from edge_values import FLOATS, INTEGERS, random_tensor
from harness import Function, assert_same, eager, export, run, session

import opcast

SEEDS = int(os.environ.get("OPCAST_PROPERTY_SEEDS", "120"))
DTYPES = [torch.bool, *INTEGERS, *FLOATS]
SHAPES = [(), (0,), (2, 0), (1,), (5,), (3, 4), (3, 4), (2, 3, 4), (2, 17)]


def safe_divisor(y):
    return y if y.is_floating_point() else torch.where((y == 0) | (y == -1), 3, y).to(y.dtype)


def converted(x, dtype):
    # What a float becomes outside an integer type's range is undefined in PyTorch too.
    if x.is_floating_point() and dtype in INTEGERS:
        x = x.nan_to_num(0.0).clamp(0, 100)
    return x.to(dtype)


# These give the same bits however they are computed, so any step may follow them.
EXACT_STEPS = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "neg": lambda x, y: -x,
    "abs": lambda x, y: x.abs(),
    "sign": lambda x, y: x.sign(),
    "relu": lambda x, y: x.relu(),
    "floor": lambda x, y: x.floor(),
    "round": lambda x, y: x.round(),
    "remainder": lambda x, y: x % safe_divisor(y),
    "fmod": lambda x, y: x.fmod(safe_divisor(y)),
    "minimum": torch.minimum,
    "maximum": torch.maximum,
    "clamp": lambda x, y: x.clamp(min=1),
    "less": lambda x, y: x < y,
    "at_least": lambda x, y: x >= y,
    "equal": lambda x, y: x == y,
    "where": lambda x, y: torch.where(x > y, y, x),
    "and": lambda x, y: x & y,
    "xor": lambda x, y: x ^ y,
    "invert": lambda x, y: ~x,
    "shift_left": lambda x, y: x << y,
    "shift_right": lambda x, y: x >> y,
    "amax": lambda x, y: x.amax(-1, keepdim=True),
    "amin": lambda x, y: x.amin(0, keepdim=True),
    "argmax": lambda x, y: x.argmax(-1, keepdim=True),
    "any": lambda x, y: x.any(-1, keepdim=True),
    "sort": lambda x, y: x.sort(-1).values,
    "flip": lambda x, y: x.flip(-1),
    "roll": lambda x, y: x.roll(1, -1),
    "triu": lambda x, y: x.triu(),
    "expand": lambda x, y: x.expand(2, *x.shape),
    "pad": lambda x, y: torch.nn.functional.pad(x, (1, 0), value=1)[..., :-1],
    **{str(dtype): lambda x, y, dtype=dtype: converted(x, dtype) for dtype in DTYPES},
}
# On floats these round, which a later comparison would magnify, so there they end the chain.
ROUNDING_STEPS = {
    "divide": lambda x, y: x / y,
    "floor_divide": lambda x, y: x // safe_divisor(y),
    "cube": lambda x, y: x**3,
    "sum": lambda x, y: x.sum(-1, keepdim=True),
    "mean": lambda x, y: x.mean(-1, keepdim=True),
    "prod": lambda x, y: x.prod(0, keepdim=True),
    "cumsum": lambda x, y: x.cumsum(-1),
    "softmax": lambda x, y: x.softmax(0),
    "matmul": lambda x, y: x @ x.transpose(-1, -2),
}
STEPS = EXACT_STEPS | ROUNDING_STEPS


def random_chain(chooser, x, y):
    """Names of steps that PyTorch accepts on these inputs."""
    names = []
    length = chooser.randint(2, 5)
    while len(names) < length:
        name = chooser.choice(sorted(STEPS))
        try:
            x = STEPS[name](x, y)
        except (RuntimeError, IndexError, TypeError):
            continue
        names.append(name)
        if name in ROUNDING_STEPS and x.is_floating_point():
            break
    return names


def outcome(seed):
    chooser = random.Random(seed)
    shape, dtype = chooser.choice(SHAPES), chooser.choice(DTYPES)
    layouts = [(dtype, shape), (chooser.choice([dtype, *DTYPES]), chooser.choice([shape, ()]))]
    inputs = [tuple(random_tensor(chooser, *layout) for layout in layouts) for _ in range(3)]
    names = random_chain(chooser, *inputs[0])
    opset = chooser.randint(7, 28)

    def chain(x, y):
        for name in names:
            x = STEPS[name](x, y)
        return x

    try:
        program = export(Function(chain), inputs[0], opset=opset, strict=True)
    except opcast.UnsupportedError:
        return "refused"
    try:
        loaded = session(program.model_proto)
        for each in inputs:
            assert_same(run(loaded, each), eager(chain, each), rtol=2e-3)
    except Exception as error:
        pytest.fail(f"seed {seed}: {names} on {layouts} at opset {opset}: {error}")
    return "right"


def test_random_chains_are_right_or_refused():
    outcomes = [outcome(seed) for seed in range(SEEDS)]
    # Refusing everything would be no way to pass.
    assert outcomes.count("right") >= 0.9 * SEEDS
