"""`torch.autograd.Function` during capture."""

from __future__ import annotations

import threading
from typing import Any

import torch


def inlined(original: Any) -> Any:
    """For autograd.Function.apply, which the tracer would record as a call into Python."""
    thread = threading.get_ident()

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return original.__get__(None, function)(*args, **kwargs)
        if function.setup_context is not torch.autograd.Function.setup_context:
            return function.forward(*args, **kwargs)
        context: Any = torch.autograd.function.FunctionCtx()
        context.needs_input_grad = (False,) * len(args)
        return function.forward(context, *args, **kwargs)

    return classmethod(apply)
