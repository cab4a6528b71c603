"""What Python and PyTorch's C++ can ask of a tensor without going through an ordinary op."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from . import syntax
from .decisions import caller
from .indexing import get_item, is_dynamic, set_item, tensor_from
from .numbers import Integer, Real, number
from .recorder import Recorder
from .tensors import Traced

aten = torch.ops.aten
Handler = Callable[..., Any]


def _item(recorder: Recorder, x: Any) -> Any:
    decisions, value = recorder.decisions, recorder.call(aten.item.default, x)
    decisions.show_number()
    if type(value) is Integer and (count := decisions.tape.count_of_choices(recorder.ref(x))):
        for test in (("ge", value.node.value, 0), ("lt", value.node.value, count)):
            decisions.take_for_granted(decisions.scalar(*test))
    return value


def _to_list(recorder: Recorder, x: Any) -> Any:
    return [_to_list(recorder, row) for row in _iterate(recorder, x)] if x.dim() else x.item()


def _iterate(recorder: Recorder, x: Any) -> Iterator[Any]:
    if x.dim() == 0:
        raise TypeError("iteration over a 0-d tensor")
    count = _plain(recorder, x.shape[0], "loops over a tensor, and so needs a plain number")
    return iter([recorder.call(aten.select.int, x, 0, index) for index in range(count)])


def _plain(recorder: Recorder, size: Any, use: str = "needs a plain number") -> int:
    return size if type(size) is int else recorder.decisions.pin(size.node.current(), use)


def _is_read_by_pytorch(kind: type) -> bool:
    """Whether a C++ function of PyTorch is reading a tensor that it was given for a number."""
    frame = sys._getframe(4 if sys._getframe(2).f_code.co_name == "_read" else 3)
    is_layer = kind is float and frame.f_globals.get("__name__") == "torch.nn.functional"
    return is_layer or frame.f_code.co_name == "_call_function"


def _converter(kind: type) -> Handler:
    def convert(recorder: Recorder, x: Any) -> Any:
        value = _item(recorder, x)
        if isinstance(value, Integer | Real) and _is_read_by_pytorch(kind):
            recorder.decisions.retry_with_shims()
            value = recorder.decisions.stand_ins.offer(x, value)
        return kind(value)

    return convert


def _leaves_pytorch(recorder: Recorder, x: Any, *_: Any, **__: Any) -> NoReturn:
    decisions = recorder.decisions
    reason = "this line hands a tensor's data to code outside PyTorch, where no capture can follow"
    advice = "compute with torch ops; or pass dynamo=False to accept the example's value"
    if not decisions.tape.reads(recorder.ref(x), decisions.inputs):
        decisions.give_up("the model hands the data of a weight to code outside PyTorch")
    decisions.refuse(reason, advice, is_on_data=True)


def _sees_memory(recorder: Recorder, *_: Any, **__: Any) -> NoReturn:
    recorder.decisions.give_up("the model looks at a tensor's memory")


def _set_data(recorder: Recorder, x: Any, value: Any) -> None:
    if isinstance(x, Traced):
        recorder.retype(x, recorder.ref(recorder.call(aten.alias.default, value)))
        x.sources = recorder.sources_of(value)
    elif x.dtype == value.dtype and x.shape == value.shape:
        alias = recorder.ref(recorder.call(aten.alias.default, value))
        recorder.real.assign_data(x, value, alias, recorder.sources_of(value))
    else:
        recorder.decisions.give_up("the model gives a weight another shape or dtype")


def _contiguous(recorder: Recorder, x: Any, memory_format: Any = torch.contiguous_format) -> Any:
    return recorder.call(aten.contiguous.default, x, memory_format=memory_format)


def _strides(recorder: Recorder, x: Any, dim: int | None = None) -> Any:
    strides = recorder.decisions.tape.strides(recorder.ref(x))
    if strides is None:
        recorder.decisions.give_up("the model asks for the strides of a tensor")
    sizes = tuple(number(recorder.decisions, each) for each in strides)
    return sizes if dim is None else sizes[dim]


def _is_contiguous(recorder: Recorder, x: Any, memory_format: Any = None) -> bool:
    order = list(range(x.dim()))
    if memory_format in (torch.channels_last, torch.channels_last_3d):
        if x.dim() != (4 if memory_format == torch.channels_last else 5):
            return False
        order.append(order.pop(1))
    gaps = recorder.decisions.tape.gaps(recorder.ref(x), order)
    if gaps is None:
        recorder.decisions.give_up("the model asks how a tensor lies in memory")
    return bool(number(recorder.decisions, gaps) == 0)


def _length(recorder: Recorder, x: Traced) -> int:
    if x.dim() == 0:
        raise TypeError("len() of a 0-d tensor")
    return _plain(recorder, x.shape[0])


def _size(_: Recorder, x: Traced, dim: int | None = None) -> Any:
    return x.sizes() if dim is None else x.sizes()[dim]


def _numel(_: Recorder, x: Traced) -> Any:
    return math.prod(x.sizes())


def _rank(_: Recorder, x: Traced) -> int:
    return len(x.sizes())


def _text(recorder: Recorder, x: Any, *_: Any, **__: Any) -> str:
    if not syntax.is_reporting(caller()):
        _leaves_pytorch(recorder, x)
    return f"tensor(..., size={tuple(x.shape)}, dtype={x.dtype})"


def _plain_sizes(recorder: Recorder, sizes: Any) -> Any:
    """Compiled code that cannot take a dynamic size, such as TorchScript, may still be traced."""
    if any(type(size) is not int for size in sizes):
        recorder.decisions.give_up("compiled code reads a dynamic size")
    return list(sizes)


def _requires_grad(recorder: Recorder, x: Any, requires_grad: bool = True) -> Any:
    return x


# For any tensor, real or not.
EVERY_TENSOR: dict[str, Handler] = {
    "__getitem__": get_item,
    "__setitem__": set_item,
    "contiguous": _contiguous,
}
# For one whose values are not known.
WITHOUT_VALUES: dict[str, Handler] = {
    "item": _item,
    "tolist": _to_list,
    "__bool__": lambda recorder, x: bool(recorder.call(aten.is_nonzero.default, x)),
    "__int__": _converter(int),
    "__index__": _converter(int),
    "__float__": _converter(float),
    "__repr__": _text,
    "__format__": _text,
    "__deepcopy__": lambda recorder, x, memo: recorder.call(aten.clone.default, x),
    **dict.fromkeys(("numpy", "__array__", "__dlpack__", "__reduce_ex__"), _leaves_pytorch),
    **dict.fromkeys(("data_ptr", "untyped_storage", "apply_", "map_", "map2_"), _sees_memory),
}
_WITHOUT_DATA: dict[str, Handler] = {
    "size": _size,
    "numel": _numel,
    "nelement": _numel,
    "dim": _rank,
    "ndimension": _rank,
    "stride": _strides,
    "is_contiguous": _is_contiguous,
    "storage_offset": _sees_memory,
    "requires_grad_": _requires_grad,
    "__len__": _length,
    "__iter__": _iterate,
}


def _method(handler: Handler) -> Handler:
    return lambda self, *args, **kwargs: handler(self.recorder, self, *args, **kwargs)


def _data(recorder: Recorder, x: Any) -> Any:
    data = recorder.call(aten.detach.default, x)
    if not isinstance(x, Traced):
        recorder.real.lend_data(x, data)
    return data


for _name, _handler in (EVERY_TENSOR | WITHOUT_VALUES | _WITHOUT_DATA).items():
    setattr(Traced, _name, _method(_handler))
for _name, _property in {
    "shape": property(Traced.sizes),
    "ndim": property(_method(_rank)),
    "data": property(_method(_data), _method(_set_data)),
}.items():
    setattr(Traced, _name, _property)


def _maker(original: Handler, *, takes_tensors: bool) -> Handler:
    def make(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(("data", "dtype", "device"), args, strict=False)) | kwargs
        data = named.get("data")
        if (takes_tensors and isinstance(data, torch.Tensor)) or not is_dynamic(recorder, data):
            return original(*args, **kwargs)
        return tensor_from(recorder, data, named.get("dtype"), named.get("device"))

    return make


def _new_tensor(recorder: Recorder, x: Any, data: Any, **kwargs: Any) -> Any:
    return tensor_from(
        recorder, data, kwargs.get("dtype") or x.dtype, kwargs.get("device", x.device)
    )


def _device(_: Recorder, x: Any) -> torch.device:
    """A weight whose data comes from a file is on the meta device, but stands for a CPU tensor."""
    return torch.device("cpu") if x.is_meta else x.device


def _lift(recorder: Recorder, x: Any) -> Any:
    """A tensor that was made from Python's data is copied, since the model may write to it."""
    return recorder.call(aten.clone.default, recorder.real.copy_of(x))


def _squeeze(op: Any) -> Handler:
    """Whether a dynamic axis goes is a decision."""

    def squeeze(recorder: Recorder, x: Any, dim: Any = None) -> Any:
        decisions, shape = recorder.decisions, x.shape
        axes = range(len(shape)) if dim is None else [dim] if isinstance(dim, int) else dim
        if not shape or all(type(shape[axis]) is int for axis in axes):
            return recorder.call(op, x, *(() if dim is None else (dim,)))
        axes = sorted((axis % len(shape) for axis in axes), reverse=True)
        tests = {a: decisions.scalar("eq", recorder.ref(shape[a]), 1) for a in axes}
        kept = [axis for axis in axes if decisions.known(tests[axis]) is not False]
        if not decisions.lessons.leaves_counts_to_rules:
            decisions.has_decided_counts |= any(decisions.known(tests[a]) is None for a in kept)
            for axis in kept:
                if decisions.decide(tests[axis]):
                    x = recorder.call(aten.select.int, x, axis, 0)
            return _data(recorder, x)
        return recorder.call(aten.squeeze.dims, x, kept) if kept else _data(recorder, x)

    return squeeze


def _unbind(recorder: Recorder, x: Any, dim: int = 0) -> Any:
    if x.dim() == 0 or type(x.shape[dim]) is int:
        return recorder.call(aten.unbind.int, x, dim)
    count = _plain(recorder, x.shape[dim], "takes a tensor apart, and so needs a plain number")
    return [recorder.call(aten.select.int, x, dim, index) for index in range(count)]


def _split(recorder: Recorder, x: Any, length: Any, dim: int = 0) -> Any:
    size = x.shape[dim]
    length = number(recorder.decisions, recorder.ref(length))
    if type(length) is int and (type(size) is int or length == 0):
        return recorder.call(aten.split.Tensor, x, length, dim)
    count = -(-size // length)
    if type(length) is not int and type(count) is not int:
        example = recorder.decisions.tape.example(recorder.ref(count))
        if example is None or recorder.decisions.lessons.leaves_counts_to_rules:
            return recorder.call(aten.split.Tensor, x, length, dim)
        count = _count_of_pieces(recorder, size, length, example) or count
    return _pieces(recorder, x, dim, length, count)


def _count_of_pieces(recorder: Recorder, size: Any, length: Any, most: int) -> int | None:
    """None if there are more than `most`."""
    recorder.decisions.has_decided_counts = True
    return next((count for count in range(1, most + 1) if size <= length * count), None)


def _pieces(recorder: Recorder, x: Any, dim: int, length: Any, count: Any) -> Any:
    count = _plain(recorder, count, "splits a tensor, and so needs a plain number")
    starts = [index * length for index in range(max(count, 1))]
    return [recorder.call(aten.slice.Tensor, x, dim, at, at + length) for at in starts]


def _chunk(recorder: Recorder, x: Any, chunks: int, dim: int = 0) -> Any:
    """A short axis gives fewer pieces than were asked for."""
    decisions, size = recorder.decisions, x.shape[dim]
    if type(size) is int or type(chunks) is not int or decisions.lessons.leaves_counts_to_rules:
        return recorder.call(aten.chunk.default, x, chunks, dim)
    is_even = decisions.known(decisions.scalar("eq", recorder.ref(size % chunks), 0))
    if not is_even:
        decisions.has_decided_counts = True
        length = -(-size // chunks)
        if size <= length * (chunks - 1) and size > 0:
            return _pieces(
                recorder, x, dim, length, _count_of_pieces(recorder, size, length, chunks)
            )
    return recorder.call(aten.chunk.default, x, chunks, dim)


def _copying(handler: Handler) -> Handler:
    def copy(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
        views = handler(recorder, *args, **kwargs)
        if isinstance(views, torch.Tensor):
            return recorder.call(aten.clone.default, views)
        return [recorder.call(aten.clone.default, view) for view in views]

    return copy


def _in_place(handler: Handler, op: Any) -> Handler:
    def change(recorder: Recorder, x: Any, *args: Any) -> Any:
        if not isinstance(x, Traced):
            return recorder.call(op, x, *args)
        recorder.retype(x, recorder.ref(handler(recorder, x, *args)))
        return x

    return change


_DATA: Any = torch.Tensor.data
# By the function that a torch function mode is given.
FUNCTIONS: dict[Any, Handler] = {
    **{getattr(torch.Tensor, name): handler for name, handler in EVERY_TENSOR.items()},
    _DATA.__get__: _data,
    _DATA.__set__: _set_data,
    torch.tensor: _maker(torch.tensor, takes_tensors=False),
    torch.as_tensor: _maker(torch.as_tensor, takes_tensors=True),
    torch.Tensor.new_tensor: _new_tensor,
    torch.Tensor.device.__get__: _device,
    torch.Tensor.is_meta.__get__: lambda *_: False,  # type: ignore[attr-defined]
    torch.Tensor.is_cpu.__get__: lambda _, x: x.is_meta or x.is_cpu,  # type: ignore[attr-defined]
    torch.numel: lambda recorder, input: input.numel(),
}
READERS: dict[Any, Handler] = {
    getattr(torch.Tensor, name): handler for name, handler in WITHOUT_VALUES.items()
}
# By the op that a dispatch mode is given.
QUERIES: dict[Any, Handler] = {
    aten.dim.default: _rank,
    aten.sym_size.default: lambda _, x: list(x.sizes()),
    aten.size.default: lambda recorder, x: _plain_sizes(recorder, x.sizes()),
    aten.sym_numel.default: _numel,
    aten.numel.default: lambda recorder, x: math.prod(_plain_sizes(recorder, x.sizes())),
    aten.sym_stride.default: lambda recorder, x: list(_strides(recorder, x)),
    aten.stride.default: lambda recorder, x: _plain_sizes(recorder, _strides(recorder, x)),
    aten.is_contiguous.default: _is_contiguous,
    aten.is_contiguous.memory_format: _is_contiguous,
    aten.sym_is_contiguous.default: _is_contiguous,
    aten.is_strides_like_format.default: _is_contiguous,
    aten.is_non_overlapping_and_dense.default: _is_contiguous,
    aten.storage_offset.default: _sees_memory,
    aten.sym_storage_offset.default: _sees_memory,
    aten.is_same_size.default: lambda _, x, y: x.shape == y.shape,
    aten.lift_fresh.default: _lift,
    aten.unbind.int: _unbind,
    aten.split.Tensor: _split,
    aten.chunk.default: _chunk,
    aten.unsafe_chunk.default: _chunk,
    aten.unsafe_split.Tensor: _split,
    aten.unbind_copy.int: _copying(_unbind),
    aten.split_copy.Tensor: _copying(_split),
}
for _name in ("default", "dim", "dims"):
    _handler = QUERIES[getattr(aten.squeeze, _name)] = _squeeze(getattr(aten.squeeze, _name))
    QUERIES[getattr(aten.squeeze_copy, _name)] = _copying(_handler)
    QUERIES[getattr(aten.squeeze_, _name)] = _in_place(_handler, getattr(aten.squeeze_, _name))
