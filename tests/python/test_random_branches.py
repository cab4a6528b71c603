"""Random programs that branch on sizes and on data, against eager PyTorch far from the example."""

import importlib.util
import os
import random

import pytest
import torch
from harness import check

# Every value is a small integer, so that no rounding can turn a decision.
SIZE_TESTS = [
    "{t}.shape[0] > {k}",
    "{t}.shape[0] == {k}",
    "{t}.shape[0] % {m}",
    "len({t}) * 2 <= {t}.shape[1] + {k}",
    "{t}.shape[1] != {u}.shape[0]",
    "{t}.numel() > 20 * {k}",
    "count < {k}",
]
DATA_TESTS = ["{t}.sum() % 2 == 0", "{t}[0, 0] > {k}", "({t} == {k}).any()", "{t}.max().item() < 9"]
TENSORS = [
    "({u} * {m} + {k}) % 11",
    "{u}.flip(0)",
    "{u}.t().clone()",
    "{u}[:{k}] + 1",
    "torch.cat([{u}, {u}[-1:]])",
    "({u} + {t}.sum() + count) % 7",
    "F.pad({u}, (0, -{u}.shape[1] % {m}))",
    "({u} * min({t}.shape[0], {k})) % 13",
    "{u}",
]
OTHERS = ["count += {k}", "count = max(count, {t}.shape[1])", "{t}[0] = {k}", "kept[0] = {t} + 1"]


class Writer:
    def __init__(self, seed):
        self.random, self.decisions = random.Random(seed), 0

    def fill(self, templates):
        pick = self.random
        names = {"t": pick.choice("ab"), "u": pick.choice("ab")}
        return pick.choice(templates).format(k=pick.randint(1, 9), m=pick.randint(2, 4), **names)

    def test(self):
        self.decisions += 1
        test = self.fill(SIZE_TESTS + DATA_TESTS)
        if self.random.random() < 0.25:
            return f"{test} {self.random.choice(['and', 'or', 'and not'])} {self.test()}"
        return test

    def block(self, depth, length):
        return ["    " + line for _ in range(length) for line in self.statement(depth)]

    def statement(self, depth):
        name, kind = self.random.choice("ab"), self.random.random()
        if kind < 0.3 or depth > 1 or self.decisions > 3:
            return [f"{name} = {self.fill(TENSORS)}" if kind * 100 % 4 > 1 else self.fill(OTHERS)]
        if kind < 0.45:
            return [f"{name} = {self.fill(TENSORS)} if {self.test()} else {self.fill(TENSORS)}"]
        if kind < 0.55:
            return [f"if {self.test()}:", f"    return {self.fill(TENSORS)}, b + count, a * 2"]
        lines = [f"if {self.test()}:", *self.block(depth + 1, 2)]
        return lines + (["else:", *self.block(depth + 1, 1)] if kind < 0.8 else [])

    def source(self):
        start = ["import torch", "import torch.nn.functional as F", "def program(x):"]
        start.append("    a, b, count, kept = x + 1, x * 2, 0, [x]")
        return "\n".join([*start, *self.block(0, 6), "    return a, b + count, kept[0] * 2", ""])


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPCAST_PROGRAMS", "40"))))
def test_a_random_program(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(Writer(seed).source())
    print(path.read_text())
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    torch.manual_seed(seed)
    shapes = [(4, 3), (1, 1), (257, 2), (2, 130), *torch.randint(1, 13, (20, 2)).tolist()]
    inputs = [(torch.randint(10, shape).float(),) for shape in shapes]
    check(module.program, inputs, dynamic={0: {0: "rows", 1: "columns"}}, rtol=0, atol=0)
