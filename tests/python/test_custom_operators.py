"""custom_translation_table, and the rescue of ops that have no rule."""

import onnx
import onnxscript
import pytest
import torch
from harness import Function, check, export, refusal
from onnxscript import opset18 as op

import opcast

BATCH = {0: {0: "batch"}}


@torch.library.custom_op("opcast_tests::blend", mutates_args=())
def blend(a: torch.Tensor, b: torch.Tensor, weight: float) -> torch.Tensor:
    return torch.from_numpy(a.numpy() + weight * b.numpy())


@blend.register_fake
def _(a, b, weight):
    return torch.empty_like(a)


_library = torch.library.Library("opcast_tests", "FRAGMENT")
_library.define("halves(Tensor x) -> (Tensor, Tensor)")
_library.impl(
    "halves", lambda x: (x[:, :2] * x.shape[0], x[:, 2:].tanh()), "CompositeImplicitAutograd"
)


def blended(x):
    return blend(x.sin(), x, 0.25).relu()


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


def test_an_unknown_op_is_refused_with_its_line():
    with pytest.raises(opcast.UnsupportedError) as raised:
        export(blended, rows(3)[0])
    (only,) = raised.value.refusals
    assert only.origin.op == "opcast_tests::blend"
    assert only.origin.file == __file__


def test_an_op_without_a_rule_is_decomposed():
    check(lambda x: torch.ops.opcast_tests.halves(x + 1)[::-1], rows(3, 5, 1), dynamic=BATCH)


@pytest.mark.parametrize(
    "key", [blend, torch.ops.opcast_tests.blend, torch.ops.opcast_tests.blend.default]
)
def test_a_function_in_torch_ops(key):
    def translation(a, b, weight):
        return (a + b * torch.tensor([weight] * 4)).reshape(a.shape[0], -1)

    check(blended, rows(3, 5, 1), dynamic=BATCH, custom_translation_table={key: translation})


def test_a_function_in_torch_ops_while_tracing():
    table = {blend: lambda a, b, weight: a + weight * b}
    check(blended, rows(3, 5), dynamic=BATCH, dynamo=False, custom_translation_table=table)


def test_a_function_overrides_a_built_in_rule():
    table = {torch.ops.aten.relu.default: torch.abs}
    program = export(torch.relu, (torch.ones(2),), custom_translation_table=table)
    assert program(torch.tensor([-2.0, 3.0]))[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda a, b, weight: a.double(), "float64"), (lambda a, b, weight: a * sum(a), "fixes")],
)
def test_a_function_that_does_not_fit_is_refused(function, message):
    table = {blend: function}
    assert message in refusal(blended, rows(3)[0], dynamic=BATCH, custom_translation_table=table)


def custom_node(proto):
    onnx.checker.check_model(proto, full_check=True)
    (node,) = [node for node in proto.graph.node if node.domain]
    version = {entry.domain: entry.version for entry in proto.opset_import}[node.domain]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return node.domain, version, node.op_type, len(node.input), attributes


def test_a_node_of_the_users_domain():
    table = {blend: opcast.CustomNode("com.acme", "Blend", version=2)}
    proto = export(blended, rows(3)[0], custom_translation_table=table).model_proto
    assert custom_node(proto) == ("com.acme", 2, "Blend", 2, {"weight": 0.25})
    program = export(
        blended, rows(3)[0], custom_translation_table=table, custom_opsets={"com.acme": 5}
    )
    assert custom_node(program.model_proto)[1] == 5


def test_a_node_that_onnxruntime_has():
    table = {torch.ops.aten.silu: opcast.CustomNode("com.microsoft", "Gelu")}
    x = torch.randn(5)
    program = export(torch.nn.functional.silu, (x,), custom_translation_table=table)
    torch.testing.assert_close(program(x)[0], torch.nn.functional.gelu(x))


def test_torch_onnx_ops_symbolic():
    def symbolic(x):
        options = {"dtype": x.dtype, "shape": x.shape, "version": 3}
        return torch.onnx.ops.symbolic("com.acme::Tag", (x,), {"n": 2, "w": [0.5]}, **options)

    proto = export(symbolic, rows(3)[0]).model_proto
    assert custom_node(proto) == ("com.acme", 3, "Tag", 1, {"n": 2, "w": [0.5]})


def test_fallthrough_keeps_the_op():
    kind = torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH
    proto = export(Function(blended), rows(3)[0], operator_export_type=kind).model_proto
    assert custom_node(proto)[2:] == ("blend", 2, {"weight": 0.25})


@onnxscript.script()
def scaled(x, factor):
    return op.Mul(x, factor)


@onnxscript.script()
def blend_with_input(a, b, factor):
    return op.Add(a, scaled(b, factor))


@onnxscript.script()
def blend_with_attribute(a, b, factor: float):
    return op.Add(a, op.Mul(b, op.Constant(value_float=factor)))


@pytest.mark.parametrize("opset", [None, 20])
@pytest.mark.parametrize("function", [blend_with_input, blend_with_attribute], ids=lambda f: f.name)
def test_an_onnxscript_function(function, opset):
    table = {blend: function}
    program = check(blended, rows(3, 5), opset=opset, dynamic=BATCH, custom_translation_table=table)
    assert function.name in [proto.name for proto in program.model_proto.functions]


def test_an_onnxscript_function_for_a_later_opset_is_refused():
    table = {blend: blend_with_attribute}
    assert "opset 18" in refusal(blended, rows(3)[0], opset=11, custom_translation_table=table)
