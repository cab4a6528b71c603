"""Long and deeply nested scripts stay within the evaluator's limits, and stay right."""

import pytest
import torch
from harness import check, op_types

ROWS = {0: {0: "n"}}


def script(*lines):
    return torch.jit.CompilationUnit("def f(x):\n" + "".join(f"  {line}\n" for line in lines)).f


def nested(depth, *body):
    """Only the outermost and the innermost loop run more than once."""
    trips = ["x.size(0)", *["min(x.size(0), 1)"] * (depth - 2), "x.size(0)"]
    heads = ["  " * i + f"for i{i} in range({count}):" for i, count in enumerate(trips)]
    return [*heads, *("  " * depth + line for line in body)]


def inputs(*rows):
    return [(torch.randn(count, 4),) for count in rows]


@pytest.mark.parametrize(
    "body",
    [
        ["y = y * 0.5 + 1"],
        ["y.add_(1)"],
        ["y = torch.cat([y, x], 1)"],
        ["k += 1", "if k > 2:", "  y = y + k"],
        # Each try finds one more variable that changes its shape.
        ["y = torch.cat([z, x], 1)", "z = torch.cat([z, x], 1)"],
    ],
    ids=["value", "write", "growth", "branch", "late growth"],
)
def test_nested_loops(body):
    program = script("y, z, k = x * 2, x * 3, 0", *nested(20, *body), "return y, z")
    check(program, inputs(3, 1, 2), dynamic=ROWS)


def test_branches_in_a_row():
    lines = [line for i in range(400) for line in (f"if bool(x.sum() > {i}):", "  x = x * 0.99")]
    program = check(script(*lines, "return x"), [(torch.full((3, 4), v),) for v in (1.0, 30.0)])
    assert op_types(program).count("If") == 400


def test_a_chain_of_slices_keeps_a_simple_size():
    program = script(
        "y = x * 2", "z = y", *["z = z[1:]"] * 1200, "z = z + 1", "return z, z.size(0)"
    )
    check(program, inputs(1203, 1200, 5), dynamic=ROWS)
