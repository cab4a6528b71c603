"""torch.cond, while_loop, scan and map become If and Loop."""

import pytest
import torch
from harness import check
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_rows

ROWS = {0: {0: "rows"}}
INPUTS = [(torch.rand(4, 3) + 0.5,), (-torch.rand(2, 3) - 0.5,), (torch.rand(1, 3) + 0.5,)]


def op_types(program):
    return {node.op_type for node in program.model_proto.graph.node}


@pytest.mark.parametrize("opset", [11, 18])
def test_cond(opset):
    def program(x):
        return torch.cond(x.sum() > 0, lambda y: (y.cos(), y + 1), lambda y: (y * 2, -y), (x,))

    assert "If" in op_types(check(program, INPUTS, opset=opset, dynamic=ROWS))


def test_cond_on_a_size():
    def program(x):
        return torch.cond(x.shape[0] > 2, lambda y: y.sum(0), lambda y: y.amax(0), (x,))

    assert "If" in op_types(check(program, INPUTS, dynamic=ROWS))


@pytest.mark.parametrize("opset", [11, 18])
def test_while_loop(opset):
    def program(x):
        start = (torch.zeros((), dtype=torch.int64), x)
        return while_loop(lambda i, y: y.abs().sum() < 9, lambda i, y: (i + 1, y * 2), start)

    assert "Loop" in op_types(check(program, INPUTS, fallback=True, opset=opset, dynamic=ROWS))


def test_scan():
    def program(x):
        return scan(lambda total, row: (total + row, total * row), torch.ones(3), x)

    assert "Loop" in op_types(check(program, INPUTS, fallback=True, dynamic=ROWS))


def test_associative_scan():
    def program(x):
        return associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x, x + 1), 0)

    assert "Loop" in op_types(check(program, INPUTS, fallback=True, dynamic=ROWS))


def test_map():
    def program(x):
        return map_rows(lambda row, bias: row.exp() + bias, x, x.sum(0))

    assert "Loop" in op_types(check(program, INPUTS, fallback=True, dynamic=ROWS))
