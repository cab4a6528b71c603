"""Runs an ONNX model after its graph has been changed in memory."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from .._run import sessions

_FLOAT16 = 10  # in TensorProto


def load_proto(model: str | bytes, purpose: str) -> Any:
    onnx = sessions.require_module("onnx", purpose)
    return onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)


def literal_session(proto: Any) -> Any:
    """One that runs each node as it stands. It takes the weights out of `proto`."""
    onnx = sessions.require_module("onnx", "running a changed model")
    # A changed node may no longer give the shape that was recorded for it.
    del proto.graph.value_info[:]
    with tempfile.TemporaryDirectory(prefix="opcast-") as folder:
        path = os.path.join(folder, "model.onnx")
        onnx.save(proto, path, save_as_external_data=True, location="model.data")
        return sessions.open_session(path, optimize=False)


def _round_results(graph: Any) -> None:
    described = (*graph.value_info, *graph.output)
    halves = {each.name for each in described if each.type.tensor_type.elem_type == _FLOAT16}
    for place, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _round_results(attribute.g)
        for index, name in enumerate(node.output):
            if name not in halves:
                continue
            node.output[index] = f"{name}/unrounded"
            # onnxruntime would compute a lone Identity in float32 too.
            for source, result in ((f"{name}/half", name), (node.output[index], f"{name}/half")):
                identity = type(node)(op_type="Identity", input=[source], output=[result])
                graph.node.insert(place + 1, identity)


def session_in_true_halves(model: str | bytes) -> Any:
    """One that rounds each float16 result, as a GPU or an NPU does.

    onnxruntime's CPU provider hands float32 from node to node, which hides an overflow.
    """
    proto = load_proto(model, "checking a float16 model")
    _round_results(proto.graph)
    return literal_session(proto)
