"""Keeps the time axis of recurrent layers dynamic during capture.

PyTorch finds their output shapes by unrolling every step, which is slow and pins the length. The
call is recorded whole either way, so a kernel that only gives the shapes is enough.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import is_fake

_KEYS = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)


def _shapes_only(op: Any) -> Any:
    def kernel(input: torch.Tensor, hx: Any, *options: Any) -> Any:
        if not is_fake(input):
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, input, hx, *options)
        *_, bidirectional, batch_first = options
        states: Sequence[torch.Tensor] = [hx] if isinstance(hx, torch.Tensor) else hx
        steps, batch = (input.shape[1], input.shape[0]) if batch_first else input.shape[:2]
        width = states[0].shape[2] * (2 if bidirectional else 1)
        output = input.new_empty(steps, batch, width)
        finals = [state.new_empty(state.shape) for state in states]
        return (output.transpose(0, 1) if batch_first else output, *finals)

    return kernel


@contextlib.contextmanager
def shapes_without_unrolling() -> Iterator[None]:
    aten = torch.ops.aten
    ops = [aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input]
    saved = [(op, op.py_kernels) for op in ops]
    try:
        for op, kernels in saved:
            op.py_kernels = kernels | dict.fromkeys(_KEYS, _shapes_only(op))
            op._dispatch_cache.clear()
        yield
    finally:
        for op, kernels in saved:
            op.py_kernels = kernels
            op._dispatch_cache.clear()
