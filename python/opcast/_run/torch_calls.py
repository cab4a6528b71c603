"""Runs the calls that a bundle leaves to PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._errors import FormatError, RunError, first_line
from .segment import Values

# A bundle must not reach outside its tensors.
_FORBIDDEN = frozenset({"aten::from_file", "aten::save", "aten::set_", "aten::warn"})
_FORBIDDEN_NAMESPACES = frozenset({"prim", "debugprims", "inductor", "c10d", "profiler"})
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_LAYOUTS = ("strided", "sparse_coo", "sparse_csr")

# Makes an argument from the call's operands, for a device.
Getter = Callable[[Sequence[Any], Any], Any]


def as_tensor(value: Any, device: Any) -> Any:
    if value is None or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, list):
        return [as_tensor(item, device) for item in value]
    tensor = (
        torch.from_numpy(value) if hasattr(value, "flags") and value.ndim else torch.tensor(value)
    )
    return tensor if device is None else tensor.to(device)


def _find_op(name: str) -> Any:
    qualified, _, overload = name.partition(".")
    namespace, _, base = qualified.partition("::")
    if qualified in _FORBIDDEN or namespace in _FORBIDDEN_NAMESPACES:
        raise FormatError(f"a bundle may not call {name}")
    op = getattr(
        getattr(getattr(torch.ops, namespace, None), base, None), overload or "default", None
    )
    if not isinstance(op, torch._ops.OpOverload):
        raise RunError(f"PyTorch has no op {name}; import the library that registers it first")
    return op


def _named_constant(value: int | str, names: Sequence[str]) -> Any:
    name = names[value] if isinstance(value, int) else value
    return getattr(torch, names[names.index(name)])


def _literal(value: Any, kind: str) -> Any:
    if isinstance(value, dict):
        if "dtype" in value:
            dtype = getattr(torch, value["dtype"])
            return dtype if isinstance(dtype, torch.dtype) else None
        return float(value["float"]) if "float" in value else complex(*map(float, value["complex"]))
    if value is not None and kind.startswith("MemoryFormat"):
        return _named_constant(value, _MEMORY_FORMATS)
    if value is not None and kind.startswith("Layout"):
        return _named_constant(value, _LAYOUTS)
    return value


def _getter(value: Any, kind: str) -> Getter:
    if isinstance(value, list):
        items = [_getter(item, kind) for item in value]
        return lambda operands, device: [item(operands, device) for item in items]
    if isinstance(value, dict) and "operand" in value:
        return lambda operands, device: operands[value["operand"]]
    if isinstance(value, dict) and "item" in value:
        return lambda operands, device: operands[value["item"]].item()
    if value is not None and kind.startswith("Device"):
        return lambda operands, device: device or torch.device("cpu")
    literal = _literal(value, kind)
    return lambda operands, device: literal


def _flattened(result: Any) -> list[Any]:
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in _flattened(item)]
    if isinstance(result, float):
        return [torch.tensor(result, dtype=torch.float64)]
    return [] if result is None else [torch.as_tensor(result)]


class TorchCall:
    def __init__(self, call: Mapping[str, Any]) -> None:
        self._name, self._op = call["op"], _find_op(call["op"])
        self._inputs, self._outputs, self._writes = call["inputs"], call["outputs"], call["writes"]
        self._arguments = {
            name: _getter(value, kind)
            for (name, value), kind in zip(call["arguments"], call["types"], strict=True)
        }
        # Strides do not survive a segment, so ops that depend on them get the plain ones.
        self._needs_contiguous = not self._name.startswith("aten::") or any(
            word in self._name for word in ("view", "as_strided")
        )

    def __call__(self, values: Values, device: Any) -> None:
        operands = [as_tensor(values[name], device) if name else None for name in self._inputs]
        if self._needs_contiguous:
            operands = [o.contiguous() if isinstance(o, torch.Tensor) else o for o in operands]
        for index in self._writes:
            operands[index] = operands[index].clone()
        try:
            result = self._op(
                **{key: get(operands, device) for key, get in self._arguments.items()}
            )
        except Exception as error:
            raise RunError(f"{self._name} failed in PyTorch: {first_line(error)}") from error
        results = _flattened(result) + [operands[index] for index in self._writes]
        if len(results) != len(self._outputs):
            raise RunError(f"{self._name} gave {len(results)} results, not {len(self._outputs)}")
        values.update(zip(self._outputs, results, strict=True))
