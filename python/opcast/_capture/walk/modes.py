"""The two modes through which PyTorch shows the walk each call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..._errors import first_line
from .. import internals
from .methods import FUNCTIONS, QUERIES, READERS
from .recorder import Recorder
from .syntax import is_caught

# Autocast reaches the products inside these, which the walk records whole.
_HIDE_PRODUCTS = frozenset(
    [
        "einsum",
        "tensordot",
        "bilinear",
        "inner",
        "linalg_matmul",
        "linalg_multi_dot",
        "chain_matmul",
        "lstm",
        "gru",
        "rnn_tanh",
        "rnn_relu",
        "lstm_cell",
        "gru_cell",
        "rnn_tanh_cell",
        "rnn_relu_cell",
    ]
)
_SHARES_MEMORY = (torch.Tensor.numpy, torch.Tensor.__array__)
_WRITES_UNSEEN = (torch.Tensor.apply_, torch.Tensor.map_)


class _Ops(internals.DispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.dispatch(op, args, kwargs or {})


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def _call_function(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if (handler := FUNCTIONS.get(func)) is not None:
            return handler(recorder, *args, **kwargs)
        if func in READERS:
            return self._read(func, args, kwargs)
        if recorder.is_decomposing(func):
            return func.decompose(*args, **kwargs)  # type: ignore[attr-defined]
        if internals.is_higher_order(func):
            recorder.decisions.give_up(f"the model calls {func.__name__}, which takes functions")
        if getattr(func, "__name__", "") in _HIDE_PRODUCTS and _is_autocasting():
            recorder.decisions.give_up(f"the model calls {func.__name__} under autocast")
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            # It may be that only a tensor without data fails here.
            if _is_pytorchs(error) and is_caught(type(error)):
                recorder.decisions.give_up(f"the model would catch {first_line(error)}")
            raise
        stand_ins = recorder.decisions.stand_ins
        if stand_ins.pending and not stand_ins.settle():
            recorder.decisions.give_up("PyTorch needs the value of a number that is not yet known")
        return result

    __torch_function__ = _call_function

    def _read(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        if not self._recorder.is_known(args[0]) or func in _WRITES_UNSEEN:
            return READERS[func](self._recorder, *args, **kwargs)
        with internals.computing():
            result = func(*args, **kwargs)
        if func in _SHARES_MEMORY and is_caught(ValueError):
            self._recorder.decisions.give_up("the model may write to a tensor through NumPy")
        if func in _SHARES_MEMORY:
            result.flags.writeable = False  # the tape would miss a write
        return result


def _is_pytorchs(error: Exception) -> bool:
    """Whether PyTorch's C++ raised it, with no Python in between."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def _is_autocasting() -> bool:
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


@contextlib.contextmanager
def observing(recorder: Recorder) -> Iterator[None]:
    recorder.queries = QUERIES
    recorder.observing = lambda: observing(recorder)
    with _Ops(recorder), _Functions(recorder):
        yield
