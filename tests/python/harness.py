"""Exports a model, checks the file, runs it in onnxruntime and compares with eager PyTorch.

from harness import Function, check, refusal

check(Function(lambda x: x.softmax(1)), [(torch.randn(2, 3),), (torch.randn(5, 3),)],
      opset=11, dynamic={0: {0: "batch"}})
"""

import copy
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.utils import _pytree as pytree

import opcast


class Function(torch.nn.Module):
    """A module that only calls `function`."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return self.function(*inputs)


def export(model, example, *, opset=None, dynamic=None, fallback=False, **options):
    """`dynamic` is {position of a flat input: {axis: name}}. Notes are on the result.

    `fallback` says whether to expect that the model cannot be walked, or is None for either.
    """
    if not isinstance(
        model, torch.nn.Module | torch.jit.ScriptFunction | torch.export.ExportedProgram
    ):
        model = Function(model)
    if dynamic:
        options["dynamic_shapes"] = tuple(dynamic.get(i) for i in range(len(tensors_in(example))))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", opcast.ExportWarning)
        program = opcast.export(model, example, opset_version=opset, **options)
    reason = program._source.job.fallback
    assert fallback is None or bool(reason) == fallback, f"fallback: {reason}"
    return program


def tensors_in(value):
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def session(proto):
    """Also runs the full checker."""
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def as_array(value):
    tensor = torch.as_tensor(value).detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.numpy()


def run(loaded, inputs):
    names = [port.name for port in loaded.get_inputs()]
    return loaded.run(None, dict(zip(names, map(as_array, tensors_in(inputs)), strict=True)))


def eager(model, inputs):
    """The flat outputs. The model and the inputs stay as they are."""
    if isinstance(model, torch.nn.Module) and not isinstance(model, Function):
        model = copy.deepcopy(model)
    with torch.no_grad():
        result = model(*pytree.tree_map_only(torch.Tensor, torch.clone, inputs))
    return [as_array(leaf) for leaf in pytree.tree_leaves(result) if leaf is not None]


def assert_same(actual, expected, *, rtol=1e-3, atol=1e-4):
    """Dtypes, shapes, integers and bools exactly; floats within rounding."""
    assert len(actual) == len(expected)
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        where = f"output {index}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, err_msg=where)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=where)


def check(model, inputs, *, opset=None, notes=(), extra_outputs=0, rtol=1e-3, atol=1e-4, **options):
    """Exports on `inputs[0]`, compares on each tuple in `inputs`, and returns the program.

    `notes` are the kinds of note to expect, or None for any. `extra_outputs` counts the mutated
    inputs and buffers, which follow the model's own outputs, or is None for any number.
    """
    program = export(model, inputs[0], opset=opset, **options)
    if notes is not None:
        assert {note.kind for note in program.notes} == set(notes), program.notes
    proto = program.model_proto
    if opset is not None:
        assert {entry.domain: entry.version for entry in proto.opset_import}[""] == opset
    loaded = session(proto)
    for each in inputs:
        actual, expected = run(loaded, each), eager(model, each)
        assert extra_outputs is None or len(actual) == len(expected) + extra_outputs
        assert_same(actual[: len(expected)], expected, rtol=rtol, atol=atol)
    return program


def refusal(model, example, **options):
    """The message with which the export is refused."""
    with pytest.raises(opcast.UnsupportedError) as raised:
        export(model, example, fallback=None, **options)
    return str(raised.value)


def op_types(program):
    return [node.op_type for node in program.model_proto.graph.node]


def count_ifs(program):
    def count(graph):
        return sum(
            (node.op_type == "If") + sum(count(each.g) for each in node.attribute)
            for node in graph.node
        )

    return count(program.model_proto.graph)


def shape_of(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
