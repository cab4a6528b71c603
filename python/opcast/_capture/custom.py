"""`custom_translation_table`: the user's own meaning for an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import UsageError
from . import functions
from .internals import op_name, overloads_of


@dataclass(frozen=True)
class CustomNode:
    """Makes an op one ONNX node of your own domain.

    The op's tensor arguments are the node's inputs, and the others its attributes, under their
    names in the op's schema.
    """

    domain: str
    op_type: str
    version: int = 1

    def __post_init__(self) -> None:
        if self.domain in ("", "ai.onnx") or not self.op_type:
            raise UsageError("a CustomNode needs an op type, and a domain other than ONNX's own")


def _overloads(key: Any) -> list[Any]:
    if isinstance(key, str):
        namespace, _, path = key.partition("::")
        target: Any = torch.ops
        for part in (namespace, *path.split(".")):
            target = getattr(target, part, None)
        key = target or key
    if overloads := overloads_of(key):
        return overloads
    raise UsageError(
        f"custom_translation_table: {key!r} is not an op like torch.ops.aten.add.Tensor"
    )


class Translations:
    def __init__(self, table: Mapping[Any, Any] | None) -> None:
        self.functions: dict[Any, Callable[..., Any]] = {}  # written in torch ops
        self.nodes: dict[str, str] = {}  # as the native option `custom_nodes`
        self.versions: dict[str, int] = {}  # by domain
        self.onnx_functions: dict[Any, Any] = {}
        self._made_up: dict[tuple[str, str], str] = {}
        for key, value in (table or {}).items():
            if isinstance(value, list | tuple) and len(value) == 1:
                value = value[0]
            for op in _overloads(key):
                self._add(op, value)

    def _add(self, op: Any, value: Any) -> None:
        if isinstance(value, CustomNode):
            self.nodes[op_name(op)] = f"{value.domain}::{value.op_type}"
            self.versions[value.domain] = value.version
        elif hasattr(value, "to_function_proto"):
            self.onnx_functions[op] = value
        elif callable(value):
            self.functions[op] = self.functions[op.overloadpacket] = value
        else:
            raise UsageError(
                f"custom_translation_table: map {op} to one function or opcast.CustomNode, "
                f"not to {value!r}"
            )

    def op_for(self, node: str, signature: str) -> str:
        """The name of a made-up op that becomes the node `domain::type`."""
        op = self._made_up.setdefault((node, signature), f"opcast::node{len(self._made_up)}")
        self.nodes[op] = node
        return op

    def nodes_by_op(self) -> dict[str, str]:
        """For TorchScript, where a function can only take the op's arguments as they are."""
        return self.nodes | {
            op_name(op): functions.qualified_name(function)
            for op, function in self.onnx_functions.items()
        }

    def require_no_functions(self) -> None:
        if self.functions:
            raise UsageError(
                "custom_translation_table: a function in torch ops cannot replace an op inside "
                "TorchScript; export the module before it is scripted, or use opcast.CustomNode"
            )
