"""The `symbolic` method of an autograd Function, which was written for the older exporter."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..._errors import first_line
from .. import internals
from ..autograd import run_forward
from .nodes import record_node
from .opaque import Declared
from .recorder import Recorder
from .signals import Again, CannotWalk, Refused
from .tensors import Traced, dtype_name

_DTYPES = dict(
    enumerate(("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "", "bool"), 1)
) | {10: "float16", 11: "float64", 16: "bfloat16"}


def _divide(x: Any, y: Any) -> Any:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> Any:
    sizes = shape.tolist()
    is_kept = [not allowzero and type(size) is int and size == 0 for size in sizes]
    return x.reshape([x.shape[i] if is_kept[i] else size for i, size in enumerate(sizes)])


def _unsqueeze(x: Any, axes: Any) -> Any:
    axes = torch.as_tensor(axes).tolist()
    rank = x.dim() + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


# ONNX's own ops are written in torch ops, so that they are legal at any opset.
_STANDARD: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "MatMul", "Pow")},
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Sign")},
    **{name: getattr(torch, name.lower()) for name in ("Relu", "Sigmoid", "Tanh", "Erf", "Where")},
    **{name: getattr(torch, name.lower()) for name in ("Round", "Floor", "Ceil", "Clip")},
    "Div": _divide,
    "Identity": torch.clone,
    "Constant": lambda value: value,
    "Cast": lambda x, to: x.to(getattr(torch, _DTYPES[int(to)])),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Transpose": lambda x, perm: x.permute(perm),
    "Reshape": _reshape,
    "Squeeze": lambda x, axes: x.squeeze(torch.as_tensor(axes).tolist()),
    "Unsqueeze": _unsqueeze,
}


@dataclass(frozen=True)
class _Type:
    """As much of TorchScript's tensor type as symbolics use."""

    element: torch.dtype
    shape: Sequence[Any]

    def sizes(self) -> list[int | None]:
        return [size if type(size) is int else None for size in self.shape]

    varyingSizes = sizes

    def dim(self) -> int:
        return len(self.shape)

    def dtype(self) -> torch.dtype:
        return self.element

    def isSubtypeOf(self, other: Any) -> bool:
        return isinstance(other, torch.TensorType)

    def with_sizes(self, sizes: Sequence[Any]) -> _Type:
        return replace(self, shape=list(sizes))

    def with_dtype(self, dtype: torch.dtype) -> _Type:
        return replace(self, element=dtype)


@dataclass(eq=False)
class _Value:
    """It is computed only once `symbolic` has returned, since `setType` comes after `g.op`."""

    graph: _Graph
    node: _Node | None = None
    tensor: Any = None
    declared: _Type | None = None

    def computed(self) -> Any:
        if self.tensor is None and self.node is not None:
            for output, tensor in zip(self.node.outputs, self.graph.run(self.node), strict=True):
                output.tensor = tensor
        return self.tensor

    def type(self) -> _Type:
        return self.declared or _Type(self.computed().dtype, self.computed().shape)

    def setType(self, declared: _Type) -> _Value:
        self.declared = declared
        return self


@dataclass
class _Node:
    name: str
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    outputs: list[_Value] = field(default_factory=list)


def _attribute(key: str, value: Any) -> tuple[str, Any]:
    """A name such as `limit_i` ends in the attribute's type."""
    name, _, kind = key.rpartition("_")
    convert: Callable[[Any], Any] = {"i": int, "f": float, "s": str}.get(kind[0], lambda x: x)
    return name, list(map(convert, value)) if isinstance(value, list | tuple) else convert(value)


class _Graph:
    """The `g` that a symbolic is given."""

    def __init__(self, recorder: Recorder, opset: int) -> None:
        self._recorder, self.opset = recorder, opset

    def op(self, name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        named = dict(_attribute(*pair) for pair in attributes.items() if pair[1] is not None)
        node = _Node(name.removeprefix("onnx::"), inputs, named)
        node.outputs = [_Value(self, node) for _ in range(outputs)]
        return node.outputs[0] if outputs == 1 else tuple(node.outputs)

    def run(self, node: _Node) -> list[Any]:
        recorder, decisions = self._recorder, self._recorder.decisions
        inputs = [each.computed() if isinstance(each, _Value) else each for each in node.inputs]
        if node.name in _STANDARD:
            return [_STANDARD[node.name](*inputs, **node.attributes)]
        refs, device = recorder.ref(inputs), torch.device("cpu")
        if node.name == "NonMaxSuppression":
            centred = bool(node.attributes.get("center_point_box"))
            picks = decisions.tape.suppress([centred, *refs], decisions.place()[0])
            return [recorder.wrap(picks, device)]
        if "::" not in node.name:
            raise ValueError(f"opcast does not take ONNX's {node.name} from a symbolic")
        types = [output.declared for output in node.outputs if output.declared]
        if len(types) < len(node.outputs):
            raise ValueError(f"a result of {node.name} has no type; give it one with setType")
        if any(isinstance(value, torch.Tensor) for value in node.attributes.values()):
            raise ValueError(f"an attribute of {node.name} is a tensor")
        declared = [Declared("tensor", dtype_name(t.element), recorder.ref(t.shape)) for t in types]
        arguments = {f"input{index}_": ref for index, ref in enumerate(refs)} | node.attributes
        result = record_node(decisions, recorder.translations, node.name, arguments, declared)
        return list(recorder.wrap(result if len(types) > 1 else [result], device))


def _tensors(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


def _sampled_types(recorder: Recorder, function: Any, args: Sequence[Any]) -> list[_Type]:
    """The dtypes and ranks of what `forward` returns. A placeholder's sizes mean nothing."""
    tape = recorder.decisions.tape

    def real(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            return tape.example(recorder.ref(value)) or 2
        if not isinstance(value, torch.Tensor):
            return value
        return torch.zeros(list(map(real, value.shape)), dtype=value.dtype)

    with internals.outside_the_walk():
        try:
            results = _tensors(run_forward(function, *map(real, args)))
        except Exception:
            return []  # the symbolic may still give the types itself
    return [_Type(each.dtype, [None] * each.dim()) for each in results]


def _call_symbolic(
    recorder: Recorder, function: Any, args: Sequence[Any], types: Sequence[_Type], opset: int
) -> Any:
    graph = _Graph(recorder, opset)
    values = [_Value(graph, tensor=a) if isinstance(a, torch.Tensor) else a for a in args]
    try:
        result = function.symbolic(graph, *values)
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        for output, declared in zip(outputs, types, strict=False):
            output.declared = output.declared or declared
        tensors = tuple(output.computed() for output in outputs)
    except Exception as error:
        reason = f"{function.__name__}.symbolic cannot be used: {first_line(error)}"
        advice = "make it a torch.library.custom_op, and map that to an opcast.CustomNode"
        recorder.decisions.refuse(reason, advice)
    return tensors if isinstance(result, list | tuple) else tensors[0]


def applying(recorder: Recorder, opset: int, *, inlines: bool) -> Callable[[Any], Any]:
    """For `Function.apply`. With `inlines`, a `forward` that is real goes before a symbolic."""
    decisions, lessons = recorder.decisions, recorder.decisions.lessons

    def choose(function: Any, *args: Any) -> Any:
        if function in lessons.placeholders:
            types = _sampled_types(recorder, function, args)
            return _call_symbolic(recorder, function, args, types, opset)
        sources = [recorder.ref(each) for each in args if isinstance(each, Traced)]
        try:
            result = run_forward(function, *args)
            reads = (decisions.tape.reads(recorder.ref(t), sources) for t in _tensors(result))
            is_real = not sources or any(reads)
        except (Exception, CannotWalk, Refused):
            is_real, decisions.signal = False, None
        if not is_real:
            lessons.placeholders.add(function)
            decisions.stop(Again())
        if not inlines:
            types = [_Type(each.dtype, each.shape) for each in _tensors(result)]
            return _call_symbolic(recorder, function, args, types, opset)
        lessons.inlined.add(function.__name__)
        return result

    def wrap(original: Any) -> Any:
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != decisions.thread:
                return original.__get__(None, function)(*args, **kwargs)
            if kwargs or not hasattr(function, "symbolic"):
                return run_forward(function, *args, **kwargs)
            return choose(function, *args)

        return classmethod(apply)

    return wrap
