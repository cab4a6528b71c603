"""Watches torch.jit.trace for Python values that were computed from the inputs' data.

The tracer's own warnings cannot tell those from harmless uses of sizes and weights.
"""

from __future__ import annotations

import enum
import itertools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._errors import Origin
from .source import current_origin, only_validates


class _Taint(enum.Flag):
    NONE = 0
    VALUES = enum.auto()
    SHAPE = enum.auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VALUES_TO_PYTHON = _names(
    "__bool__ __int__ __float__ __complex__ __index__ __array__ __dlpack__ __contains__ item "
    "tolist numpy equal allclose is_nonzero tensor new_tensor data_ptr"
)
_SHAPE_TO_PYTHON = _names("__len__ __iter__ unbind split chunk")
_SIZES_IN_SILENCE = _names("stride storage_offset is_contiguous is_same_size nbytes squeeze")
_READ_ONLY_THE_SHAPE = _names(
    "__len__ size shape numel nelement stride zeros_like ones_like empty_like full_like"
)
_RETURN_A_FIXED_COUNT = _names(
    "multi_head_attention_forward lstm lstm_cell gru rnn_relu rnn_tanh std_mean var_mean"
)
_IGNORE_THE_RECEIVER = _names("new_zeros new_ones new_empty new_full new_tensor")
_SHAPED_BY_VALUES = _names(
    "nonzero argwhere masked_select unique unique_consecutive bincount repeat_interleave nms "
    "arange _pack_padded_sequence _pad_packed_sequence"
)
_SHAPED_BY_OPTIONS = _names("narrow topk view reshape expand repeat zeros ones full empty pad")


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    elif isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return []


def _is_fixed(tensor: torch.Tensor, *, is_returned: bool) -> bool:
    """Whether it is a weight or a constant, or was one until the last call returned it."""
    node = torch._C._get_value_trace(tensor).node()  # type: ignore[attr-defined]
    while is_returned and node.kind().startswith("aten::") and node.inputsSize():
        node = node.inputsAt(0).node()
    return node.kind() in ("prim::Constant", "prim::TracedAttr")


def _checks_recurrent_state() -> bool:
    """PyTorch's recurrent layers read a packed batch's size just to check their state's shape."""
    callers = itertools.islice(traceback.walk_stack(sys._getframe(1)), 6)
    return any(
        frame.f_code.co_name == "check_forward_args"
        and frame.f_globals.get("__name__") == "torch.nn.modules.rnn"
        for frame, _ in callers
    )


class DataWatcher(TorchFunctionMode):
    """`baked` collects the lines where input data left the trace.

    `reads_sizes` says that sizes may have left it in a way that the tracer does not warn of.
    """

    def __init__(self, inputs: Sequence[torch.Tensor], functions: Mapping[Any, Any]) -> None:
        super().__init__()
        self.baked: list[Origin | None] = []
        self.reads_sizes = False
        self._functions = functions
        self._read: set[int] = set()
        self._returned: set[int] = set()  # by the last call
        # By storage, so that views and writes through them are followed. Holding on to each
        # storage keeps its address from being used again.
        self._known: dict[int, tuple[Any, _Taint]] = {}
        for tensor in inputs:
            self._mark(tensor, _Taint.VALUES)

    def has_read(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._read

    def _mark(self, tensor: torch.Tensor, taint: _Taint) -> None:
        if tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            _, before = self._known.get(storage._cdata, (None, _Taint.NONE))
            self._known[storage._cdata] = (storage, before | taint)

    def _taint(self, value: Any) -> _Taint:
        taint = _Taint.NONE
        for tensor in _tensors(value):
            key = tensor.untyped_storage()._cdata if tensor.layout == torch.strided else 0
            if key in self._known:
                taint |= self._known[key][1]
            elif not _is_fixed(tensor, is_returned=id(tensor) in self._returned):
                taint |= _Taint.VALUES | _Taint.SHAPE  # a scripted function made it, unseen
        return taint

    def _result_taint(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Taint:
        first, rest = self._taint(args[:1]), self._taint((args[1:], kwargs))
        if name in _READ_ONLY_THE_SHAPE:
            return rest | (first | _Taint.VALUES if _Taint.SHAPE in first else _Taint.NONE)
        if name in _IGNORE_THE_RECEIVER:
            return rest | _Taint.SHAPE if rest else rest
        if name == "__getitem__":
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            masks = [
                i for i in indices if isinstance(i, slice) or getattr(i, "dtype", 0) is torch.bool
            ]
            shaped = bool(self._taint(masks))
        elif name in _SHAPED_BY_OPTIONS or name == "repeat_interleave":
            shaped = bool(rest or (first and len(args) == 1 and not kwargs))
        else:
            shaped = bool(first | rest) and (
                name in _SHAPED_BY_VALUES or (name == "where" and len(args) == 1)
            )
        return first | rest | (_Taint.SHAPE if shaped else _Taint.NONE)

    def _leaves_the_trace(self, name: str, args: Sequence[Any]) -> bool:
        if name == "split" and any(isinstance(each, list | tuple) for each in args[1:2]):
            return False  # the list says how many pieces there are
        if name in _SHAPE_TO_PYTHON:
            return _Taint.SHAPE in self._taint(args[:1])
        if name in ("as_tensor", "asarray"):
            return bool(args and not isinstance(args[0], torch.Tensor) and self._taint(args[0]))
        return name in _VALUES_TO_PYTHON and bool(self._taint(args[name == "new_tensor" :]))

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").removesuffix(".default")
        if name == "__get__":
            name = getattr(getattr(func, "__self__", None), "__name__", "")
        if name == "__set__" and getattr(func, "__self__", None) is torch.Tensor.data:
            raise RuntimeError("a trace would lose this assignment to .data")
        if name == "data":
            func = torch.Tensor.detach  # the tracer would take `.data` for a constant
        if self._leaves_the_trace(name, args) and not _checks_recurrent_state():
            origin = current_origin()
            if origin not in self.baked and not only_validates(origin):
                self.baked.append(origin)
        result = self._functions.get(func, func)(*args, **kwargs)
        self.reads_sizes |= name in _SHAPE_TO_PYTHON or name in _SIZES_IN_SILENCE
        # Others return as many pieces as a size gives.
        self.reads_sizes |= type(result) in (tuple, list) and name not in _RETURN_A_FIXED_COUNT
        outputs = _tensors(args[0] if name == "__setitem__" else result)
        self._returned = set(map(id, outputs))
        if outputs:
            self._read.update(map(id, _tensors((args, kwargs))))
            taint = self._result_taint(name, args, kwargs)
            for output in outputs:
                self._mark(output, taint)
        return result
