"""Builds the one-node model of a trial, and works out what it should give."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from .samples import SAMPLES, Array, Data, Fixed, Sample, successor
from .values import numpy_dtype, operand_values

_REFERENCE_OPSET = 23
Feeds = dict[str, Array]


def described(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def model_of(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    ir_version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)


def _attributes(sample: Sample, dtype: str, trial: str, schema: defs.OpSchema) -> dict[str, Any]:
    attributes = {name: v for name, v in sample.attributes.items() if name in schema.attributes}
    one = np.ones(1, numpy_dtype(dtype))
    if sample.op == "Cast":
        other = TensorProto.INT64 if "int" in dtype else TensorProto.FLOAT
        other = {"int64": TensorProto.INT32, "float32": TensorProto.INT32}.get(dtype, other)
        attributes["to"] = TensorProto.INT8 if trial == "overflow" else other
    elif sample.op == "Mod" and "float" in dtype:
        attributes["fmod"] = 1
    elif sample.op == "DFT" and "axis" in schema.attributes:
        attributes["axis"] = 1
    elif sample.op == "ConstantOfShape":
        attributes["value"] = numpy_helper.from_array(one)
    elif sample.op == "If":
        for name, value in (("then_branch", one), ("else_branch", np.zeros_like(one))):
            copy = helper.make_node("Identity", [name + "_value"], [name])
            constant = numpy_helper.from_array(value, name + "_value")
            attributes[name] = helper.make_graph(
                [copy], name, [], [described(name, one)], [constant]
            )
    elif sample.op == "Loop":
        carried, flag = np.zeros((4, 4), one.dtype), np.array(True)
        attributes["body"] = helper.make_graph(
            [
                helper.make_node("Identity", ["go"], ["go2"]),
                helper.make_node("Gather", ["v", "order"], ["v2"]),
            ],
            "body",
            [described("i", np.array(0)), described("go", flag), described("v", carried)],
            [described("go2", flag), described("v2", carried)],
            [numpy_helper.from_array(np.array([1, 2, 3, 0]), "order")],
        )
    return attributes


def build_model(
    sample: Sample, dtype: str, trial: str, opset: int
) -> tuple[onnx.ModelProto, Feeds]:
    """The outputs are left untyped. bfloat16 inputs come in as float32, which NumPy can feed."""
    schema = defs.get_schema(sample.op, opset)
    attributes = _attributes(sample, dtype, trial, schema)
    nodes, names, weights, feeds = [], [], [], {}
    values = operand_values(sample, dtype, trial)
    for position, (operand, value) in enumerate(zip(sample.operands, values, strict=True)):
        name = "" if value is None else f"x{position}"
        if value is None:
            pass
        elif isinstance(operand, Fixed) and operand.name == "roi" and len(schema.inputs) == 2:
            continue
        elif isinstance(operand, Fixed) and operand.name in schema.attributes:
            attributes[operand.name] = value.item() if operand.name == "k" else value.tolist()
            continue
        elif operand.weight if isinstance(operand, Data) else not (operand and operand.fed):
            weights.append(numpy_helper.from_array(value, name))
        elif value.dtype.name == "bfloat16":
            feeds[name + "_wide"] = value.astype(np.float32)
            nodes.append(
                helper.make_node("Cast", [name + "_wide"], [name], to=TensorProto.BFLOAT16)
            )
        else:
            feeds[name] = value
        names.append(name)
    results = [f"y{index}" for index in range(sample.outputs)]
    nodes.append(helper.make_node(sample.op, names, results, **attributes))
    graph = helper.make_graph(
        nodes,
        "probe",
        [described(*feed) for feed in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
        weights,
    )
    return model_of(graph, opset), feeds


def declare_outputs(model: onnx.ModelProto, expected: list[Array]) -> None:
    for output, array in zip(model.graph.output, expected, strict=True):
        name = output.name
        if array.dtype.name == "bfloat16":
            name, array = name + "_wide", array.astype(np.float32)
            model.graph.node.append(
                helper.make_node("Cast", [output.name], [name], to=TensorProto.FLOAT)
            )
        output.CopyFrom(described(name, array))


def _exact_answer(sample: Sample, dtype: str, trial: str) -> list[Array] | None:
    """PyTorch's answer, where ONNX's reference leaves it open, rounds it or has none."""
    x = operand_values(sample, dtype, trial)[0]
    if x is None:
        return None
    if sample.op == "MaxPool":
        return [x.reshape(1, 4, 3, 2, 3, 2).max(axis=(3, 5))]
    if sample.op == "GlobalMaxPool":
        return [x.max(axis=(2, 3), keepdims=True)]
    if sample.op == "TopK":
        keys = x.astype(np.float64) if "float" in dtype else x
        order = 15 - np.argsort(keys[:, ::-1], axis=1, kind="stable")[:, :-4:-1]
        return [np.take_along_axis(x, order, 1), order]
    if sample.op == "ReduceLogSumExp":
        return [np.logaddexp.reduce(x.astype(np.float64), 1, keepdims=True).astype(x.dtype)]
    return None


def expected_outputs(sample: Sample, dtype: str, trial: str) -> list[Array]:
    if (answer := _exact_answer(sample, dtype, trial)) is not None:
        return answer
    model, feeds = build_model(SAMPLES[successor(sample.op)], dtype, trial, _REFERENCE_OPSET)
    return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, feeds)]
