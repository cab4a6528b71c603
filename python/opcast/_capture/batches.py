"""Reads batches of calibration data, which have the form of the example's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._inputs.signature import Arguments, describe_arguments
from .._inputs.structure import Call
from .arguments import example_call


def batch_namer(model: Any, example: Call, names: Sequence[str]) -> Callable[[Any], dict[str, Any]]:
    """A function that gives a batch's tensors under the names of the ONNX inputs."""
    arguments = Arguments(describe_arguments(example))

    def named(batch: Any) -> dict[str, Any]:
        call = example_call(model, batch, None)
        values = arguments.flatten(*call.arguments(call.tensors()))
        for index, tensor in enumerate(example.tensors()):
            if values[index] is None:  # a new cache
                values[index] = tensor.new_zeros(len(values[0]), *tensor.shape[1:])[..., :0, :]
        return dict(zip(names, values, strict=False))

    return named
