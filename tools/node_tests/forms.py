"""A node test feeds every operand and fixes every size. Real files do neither."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import onnx

from .cases import Case, fault_of


def _if_it_passes(case: Case, model: onnx.ModelProto) -> Case | None:
    changed = replace(case, model=model.SerializeToString())
    return None if fault_of(changed.model, changed) else changed


def with_weights(case: Case, fed: int) -> Case | None:
    """All but the first `fed` inputs become initializers."""
    model = onnx.load_from_string(case.model)
    inputs, outputs = case.data_sets[0]
    if len(inputs) <= fed:
        return None
    for port, value in zip(model.graph.input[fed:], inputs[fed:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    del model.graph.input[fed:]
    model.ir_version = max(model.ir_version, 4)
    return _if_it_passes(replace(case, data_sets=[(inputs[:fed], outputs)]), model)


def with_dynamic_axes(case: Case) -> Case | None:
    """The first input is the only one, and its first and last axes are dynamic."""
    case = with_weights(case, 1) or case
    model = onnx.load_from_string(case.model)
    axes = model.graph.input[0].type.tensor_type.shape.dim if model.graph.input else []
    if not axes or not all(axis.dim_value for axis in axes):
        return None
    axes[-1].dim_param, axes[0].dim_param = "last", "first"
    for port in model.graph.output:
        for axis in port.type.tensor_type.shape.dim:
            axis.Clear()
    return _if_it_passes(case, model)


FORMS: dict[str, Callable[[Case], Case | None]] = {
    "given": lambda case: case,
    "weights": partial(with_weights, fed=1),
    "constant": partial(with_weights, fed=0),
    "dynamic": with_dynamic_axes,
}
