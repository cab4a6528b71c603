"""int32=True leaves int64 only where ONNX demands it."""

import onnx
import pytest
import torch
from harness import assert_same, eager, export, refusal, run, session
from onnx import TensorProto, defs


def narrowed(value):
    return value.int() if value.dtype == torch.int64 else value


def assert_int64_only_where_demanded(proto):
    graph = onnx.shape_inference.infer_shapes(proto).graph
    ports = [*graph.input, *graph.output]
    assert all(port.type.tensor_type.elem_type != TensorProto.INT64 for port in ports)
    wide = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.INT64}
    wide |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT64}
    for node in graph.node:
        formal = defs.get_schema(node.op_type, proto.opset_import[0].version).inputs
        for position, name in enumerate(node.input):
            if name in wide and node.op_type not in ("Cast", "Loop"):
                assert "tensor(int32)" not in formal[min(position, len(formal) - 1)].types, node


def check_narrowed(model, inputs, **options):
    program = export(model, inputs[0], int32=True, **options)
    assert_int64_only_where_demanded(program.model_proto)
    loaded = session(program.model_proto)
    for each in inputs:
        expected = [narrowed(torch.from_numpy(array)).numpy() for array in eager(model, each)]
        assert_same(run(loaded, [narrowed(x) for x in each]), expected)
    return program


@pytest.mark.parametrize("opset", [11, 13, 17, 23])
def test_indices_sizes_and_positions(opset):
    table = torch.randn(50, 4)

    def model(ids, mask):
        rows = torch.nn.functional.embedding(ids, table)[:, 1:]
        positions = (mask > 0).long().cumsum(1) + torch.arange(ids.shape[1]).clamp(max=99)
        best = rows.sum(2).topk(2).indices
        return rows.reshape(ids.shape[0], -1), positions % 7, ids.gather(1, best), rows.argmax(2)

    inputs = [(torch.randint(50, shape), torch.randint(2, shape)) for shape in [(2, 5), (3, 9)]]
    axes = {0: "batch", 1: "length"}
    check_narrowed(model, inputs, opset=opset, dynamic={0: axes, 1: axes})


def test_a_loop_carries_int32():
    def count(x):
        total = torch.zeros_like(x[0])
        for row in range(x.size(0)):
            total = torch.maximum(total, x[row]) + row
        return total

    inputs = [(torch.randint(99, (rows, 3)),) for rows in (4, 6)]
    check_narrowed(torch.jit.script(count), inputs, opset=13, dynamic={0: {0: "rows"}})


def test_only_arithmetic_that_may_overflow_is_noted():
    inputs = [(torch.arange(6),)]
    assert not check_narrowed(lambda x: x.clamp(0, 1000) * 1000, inputs).notes
    assert [note.kind for note in check_narrowed(lambda x: x * 1000, inputs).notes] == ["overflow"]


def test_a_constant_that_does_not_fit_is_refused():
    assert "does not fit in int32" in refusal(lambda x: x + 2**40, (torch.arange(3),), int32=True)
