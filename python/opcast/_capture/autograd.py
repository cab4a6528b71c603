"""`torch.autograd.Function` during capture."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import Note
from .patching import wrapped
from .source import current_origin


def run_forward(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.setup_context is not torch.autograd.Function.setup_context:
        return function.forward(*args, **kwargs)
    context: Any = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    return function.forward(context, *args, **kwargs)


@contextlib.contextmanager
def inlining(notes: list[Note]) -> Iterator[None]:
    """For the fallbacks, which would record a call into Python, and cannot call a `symbolic`."""
    thread = threading.get_ident()

    def wrap(original: Any) -> Any:
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return original.__get__(None, function)(*args, **kwargs)
            if hasattr(function, "symbolic"):
                message = f"the file computes {function.__name__}.forward, and not its symbolic"
                notes.append(Note("capture", message, current_origin()))
            return run_forward(function, *args, **kwargs)

        return classmethod(apply)

    with wrapped(torch.autograd.Function, "apply", wrap):
        yield
