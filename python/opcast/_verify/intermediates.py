"""Collects every tensor that PyTorch computes in a run, to locate a difference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .._capture.exporting import Capture
from .._capture.fx import origin_of
from .._capture.interpret import interpret
from .._capture.source import current_origin
from .._errors import Origin
from .._run.sessions import to_array
from .divergence import Intermediate


def _copies(value: Any, origin: Origin | None) -> list[Intermediate]:
    return [
        Intermediate(origin, to_array(leaf).copy(), str(leaf.dtype))
        for leaf in pytree.tree_leaves(value)
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]


def of_graph(capture: Capture, inputs: Sequence[torch.Tensor]) -> list[Intermediate]:
    values: list[Intermediate] = []

    def observe(node: Node, value: Any) -> None:
        if getattr(node.target, "__name__", "") != "getitem":
            values.extend(_copies(value, origin_of(node, capture.prefix)))

    interpret(capture, inputs, observe)
    return values


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.values: list[Intermediate] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.values += _copies(result, current_origin())
        return result


def of_call(function: Callable[[], Any]) -> list[Intermediate]:
    """The origins have only source lines, since the ONNX nodes know their ops and modules."""
    with _Recorder() as recorder:
        function()
    values: list[Intermediate] = recorder.values
    return values
