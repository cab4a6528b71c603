"""Writes that reach, or must not reach, another name for the same memory."""

import pytest
import torch
from harness import check, export, op_types, refusal

from tools.aliasing.judge import judge
from tools.aliasing.programs import generate

ROWS = {0: {0: "n"}}
BOTH = {0: {0: "n", 1: "m"}}


def inputs(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def script(*lines):
    return torch.jit.CompilationUnit("def f(x):\n" + "".join(f"  {line}\n" for line in lines)).f


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
def test_random_programs_are_right_or_refused():
    verdicts = {seed: judge(generate(seed)) for seed in range(100)}
    assert not {seed: reason for seed, (word, reason) in verdicts.items() if word == "wrong"}
    assert sum(word == "right" for word, _ in verdicts.values()) >= 95


@pytest.mark.parametrize(
    "same",
    [
        lambda y: torch.broadcast_tensors(y[:1], y)[1],
        lambda y: torch.atleast_2d([y[0], y])[1],
    ],
)
def test_a_member_of_a_list_that_comes_back_is_the_same_tensor(same):
    def program(x):
        y = x * 2
        same(y).unsqueeze_(0)
        return y[..., -1], y.dim() * x

    check(program, inputs((3, 4), (2, 4)), dynamic=ROWS)


def test_a_write_to_one_element_of_an_expand_reaches_every_copy():
    def program(x):
        y = x * 2
        copies = y.unsqueeze(0).expand(3, -1, -1)
        copies[1, 0] = 5.0
        return y, copies + 0

    check(program, inputs((3, 4), (1, 4)), dynamic=ROWS)


def test_a_masked_write_to_overlapping_windows_reaches_the_others():
    program = script(
        "y = x * 2",
        "windows = y.unfold(1, 2, 1)",
        "windows.masked_fill_(torch.arange(2) == 0, 7.0)",
        "return y, windows + 0",
    )
    check(program, inputs((3, 4)))


def test_arithmetic_on_overlapping_windows_is_refused():
    program = script("y = x * 2", "y.unfold(1, 2, 1).add_(1)", "return y")
    assert "overlap" in refusal(program, (torch.randn(3, 4),))


@pytest.mark.parametrize("opset", [9, 13, 18])
def test_contiguous_is_a_view_at_a_batch_of_one(opset):
    program = script("y = x * 2", "z = y.t().contiguous()", "z += 1", "y *= 3", "return y + z.t()")
    check(program, inputs((8, 4), (1, 4)), dynamic=ROWS, opset=opset)


@pytest.mark.parametrize("dynamic", [None, ROWS])
@pytest.mark.parametrize("scripted", [False, True])
def test_an_input_is_laid_out_like_its_example(scripted, dynamic):
    def program(x):
        y = x * 2
        y.contiguous().add_(1)
        return y

    examples = [(torch.randn(4, rows).t(),) for rows in ((3, 5, 1) if dynamic else (3,))]
    check(torch.jit.script(program) if scripted else program, examples, dynamic=dynamic)


def test_a_reshape_is_a_view_where_two_axes_are_equal():
    program = script("y = x * 2", "y.t().reshape(x.size(0), x.size(1)).zero_()", "return y")
    check(program, inputs((3, 5), (4, 4), (1, 5), (5, 1)), dynamic=BOTH)


def test_a_copy_that_nothing_else_sees_costs_no_node_and_no_output():
    program = script("z = x.t().contiguous()", "z.relu_()", "return z")
    exported = export(program, (torch.randn(8, 4),), dynamic=ROWS)
    assert (op_types(exported), exported.output_names) == (["Transpose", "Relu"], ["output"])


@pytest.mark.parametrize(
    "view",
    [
        "torch.empty(0).set_(y)",
        "y.unsafe_chunk(2, 1)[0]",
        "y.unsafe_split(1, 1)[1]",
        "torch.atleast_3d(y)",
        "torch.broadcast_tensors(y[0], y)[1]",
        "y.sum_to_size(4, 4)",
        "y.conj_physical()",
        "torch.cartesian_prod(y[0])",
        "y.t().to(torch.float32, memory_format=torch.contiguous_format)",
    ],
)
def test_aliases_that_no_schema_declares(view):
    check(script("y = x * 2", f"z = {view}", "z.add_(1)", "return y, z"), inputs((4, 4)))


@pytest.mark.parametrize("view", ["torch.einsum('ij->ji', y)", "torch.meshgrid([y[0]])[0]"])
def test_an_alias_that_cannot_be_followed_is_refused_only_if_it_shows(view):
    lines = ("y = x * 2", f"z = {view}", "z.add_(1)")
    check(script(*lines, "return z"), inputs((4, 4)))
    assert "share memory" in refusal(script(*lines, "return y, z"), (torch.randn(4, 4),))


def test_sum_to_size_returns_its_operand_at_a_batch_of_one():
    lines = ("y = x * 2", "z = y.sum_to_size(1, 4)", "z.add_(1)")
    check(script(*lines, "return z"), inputs((3, 4), (1, 4)), dynamic=ROWS)
    program = script(*lines, "return y, z")
    assert "share memory" in refusal(program, (torch.randn(3, 4),), dynamic=ROWS)


@pytest.mark.parametrize(
    "same", ["y.contiguous()", "y.flatten(1)", "y.type_as(x)", "torch.dropout(y, 0.5, False)"]
)
def test_an_op_that_does_nothing_returns_the_same_tensor(same):
    check(script("y = x * 2", f"{same}.t_()", "return y + 0"), inputs((3, 4)))


@pytest.mark.parametrize("maybe", ["y.contiguous()", "y if bool(x.sum() > 0) else y + 1"])
def test_transposing_what_may_be_the_same_tensor_is_refused(maybe):
    program = script("y = (x * 2).t()", f"z = {maybe}", "z.t_()", "return y + 0")
    assert "share memory" in refusal(program, (torch.randn(3, 4),), dynamic=ROWS)


def test_a_write_to_one_source_of_a_branch_leaves_the_other_readable():
    lines = ("a, b = x * 2, x * 3", "c = a if bool(x.sum() > 0) else b", "d = c + 1", "a.add_(1)")
    check(script(*lines, "return a, b, d"), inputs((3,), (3,), (3,)))
    assert "share memory" in refusal(script(*lines, "return c"), (torch.randn(3),))


def test_a_loop_keeps_the_layout_of_what_it_carries():
    program = script(
        "y = x * 2",
        "for _ in range(x.size(0)):",
        "  y = y + 1",
        "y.reshape(-1)[0] = 0.0",
        "return y",
    )
    check(program, inputs((3, 4), (1, 4)), dynamic=ROWS)


def test_is_contiguous_follows_the_size():
    program = script("return x + 1 if x.t().is_contiguous() else x - 1")
    check(program, inputs((3, 4), (1, 4)), dynamic=ROWS)


def test_squeeze_of_a_slice_of_one_row():
    check(script("return x[:1].squeeze(0) * 2"), inputs((3, 4), (1, 4)), dynamic=ROWS)
