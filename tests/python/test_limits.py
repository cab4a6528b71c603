"""Small files that ask for too much are refused, in 2 GB of address space."""

import zipfile

import numpy as np
import pytest
from command_line import opcast_command, sample
from onnx import TensorProto, helper, numpy_helper

from tools.mutate_archives import cap_address_space, unzip, zip_up

HEAD = "class Loop(Module):\n  def forward(self: __torch__.Loop, x: Tensor) -> Tensor:\n"
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]


def with_record(name, ending, data):
    records = unzip(sample(name).read_bytes())
    [replaced] = [record for record in records if record.endswith(ending)]
    return zip_up(records | {replaced: data}, zipfile.ZIP_DEFLATED)


def code(*lines):
    text = HEAD + "".join(f"    {line}\n" for line in lines)
    return with_record("2.14/loop.scripted.pt", "__torch__.py", text.encode())


def pickle(data):
    return with_record("2.14/loop.scripted.pt", "data.pkl", data)


def graph(data):
    return with_record("2.14/tied.pt2", "model.json", data)


def onnx_file(node, functions=(), sparse=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    main = helper.make_graph([node], "main", [x], [y], sparse_initializer=sparse)
    return helper.make_model(main, opset_imports=OPSETS, functions=functions).SerializeToString()


def doubling_calls(depth, innermost):
    """Each function calls the next one twice."""

    def call(level, operand, result):
        return helper.make_node(f"f{level}", [operand], [result], domain="own")

    bodies = [[call(i + 1, "x", "t"), call(i + 1, "t", "y")] for i in range(depth)]
    functions = [
        helper.make_function("own", f"f{i}", ["x"], ["y"], body, OPSETS)
        for i, body in enumerate([*bodies, [innermost]])
    ]
    return onnx_file(call(0, "x", "y"), functions)


def sparse_weights(count, shape, place):
    values = [numpy_helper.from_array(np.ones(1, np.float32), f"w{i}") for i in range(count)]
    indices = numpy_helper.from_array(np.array([place]))
    sparse = [helper.make_sparse_tensor(value, indices, shape) for value in values]
    return onnx_file(relu(), sparse=sparse)


def relu(name=None):
    return helper.make_node("Relu", ["x"], ["y"], name)


# Each statement is one step to evaluate, but works on a size of a thousand terms.
GROWING_SIZE = [
    "n = torch.size(torch.nonzero(x), 0)",
    "m = n",
    *(f"m = torch.add(m, torch.floordiv(n, {i}))" for i in range(2, 1000)),
    *["k = torch.add(m, m)"] * 20_000,
    "return x",
]

GREEDY = {
    "too many pieces": (1, lambda: code("return torch.unbind(torch.expand(x, [1000000, 3]))")),
    "64 axes": (1, lambda: code(*["x = torch.unsqueeze(x, 0)"] * 200, "return x")),
    "3000000 steps": (1, lambda: code("a = [1]", *["a = torch.add(a, a)"] * 60, "return x")),
    "within 3000000 steps": (1, lambda: code(*GROWING_SIZE)),
    "1000000 tensors": (1, lambda: code(*["x = torch.special_bessel_j0(x)"] * 20_000, "return x")),
    "is too high": (1, lambda: code("return torch.diff(torch.nonzero(x), 1000000000, 0)")),
    "5000000 tokens": (2, lambda: code("a = [" + "1," * 3_000_000 + "]")),
    "20000000 steps": (2, lambda: pickle(b"]Nq\x000" + b"h\0a" * 11_000_000)),
    "items in a list": (2, lambda: graph(b"[" + b"0," * 5_000_000)),
    "200 levels": (2, lambda: graph(b"[" * 1_000_000)),
    "2000000 nodes": (2, lambda: doubling_calls(60, relu())),
    "names and attributes": (2, lambda: doubling_calls(18, relu("n" * 1_000_000))),
    "sparse tensors": (2, lambda: sparse_weights(100, [30_000_000], 0)),
}


@pytest.mark.parametrize("limit", GREEDY)
def test_a_refusal_names_the_limit(limit, tmp_path):
    status, make = GREEDY[limit]
    (tmp_path / "m.pt").write_bytes(make())
    words = ["convert", tmp_path / "m.pt", "--input=f32[n]"]
    assert limit in opcast_command(*words, status=status, preexec_fn=cap_address_space).stderr


@pytest.mark.parametrize("place", [[0, 3], [1, -1], 9])
def test_each_index_of_a_sparse_weight_lies_within_its_axis(place, tmp_path):
    (tmp_path / "m.onnx").write_bytes(sparse_weights(1, [3, 3], place))
    assert "out of range" in opcast_command("inspect", tmp_path / "m.onnx", status=2).stderr


@pytest.mark.parametrize(
    "huge", ["ones([100000, 100000])", "arange(10000000000)", "repeat(torch.eye(9), [9999, 9999])"]
)
def test_a_huge_constant_is_not_folded(huge, tmp_path):
    (tmp_path / "m.pt").write_bytes(code(f"return torch.add(torch.{huge}, 1)"))
    opcast_command("convert", tmp_path / "m.pt", "--input=f32[3]", preexec_fn=cap_address_space)
    assert (tmp_path / "m.onnx").stat().st_size < 10_000
