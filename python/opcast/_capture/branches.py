"""Records the decisions that capture took on dynamic sizes."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._errors import Origin
from . import internals
from .patching import wrapped
from .source import current_origin, is_users, origin_at


@dataclass(frozen=True)
class Branch:
    """`condition` held during capture, and the graph may be wrong where it does not."""

    condition: Any  # a sympy expression
    origin: Origin | None
    is_users: bool = False  # taken by the model's own code, rather than inside PyTorch
    pins: bool = False  # it turned a dynamic size into a number


@contextlib.contextmanager
def recording_branches(branches: list[Branch]) -> Iterator[None]:
    """The tracer's own guards miss what it settles by assuming that sizes are at least 2."""
    thread = threading.get_ident()
    complaints: list[Exception] = []  # of decisions on data, which the model may catch

    def watch_truth(original: Any) -> Any:
        def truth(value: Any) -> bool:
            expression = internals.symbol_of(value)
            caller = sys._getframe(1)
            file = caller.f_code.co_filename
            outcome: bool = original(value)
            is_own = is_users(file) and caller.f_code.co_name != "guard"  # of torch.compile's
            if threading.get_ident() == thread and is_own and expression.free_symbols:
                held = expression if isinstance(value, torch.SymBool) else sympy.Ne(expression, 0)
                origin = origin_at(file, caller.f_lineno)
                branches.append(Branch(held if outcome else sympy.Not(held), origin, is_users=True))
            return outcome

        return truth

    def watch_replacement(original: Any) -> Any:
        def replace(env: Any, symbol: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread and getattr(target, "is_number", False):
                pin = sympy.Eq(symbol, target, evaluate=False)
                branches.append(Branch(pin, current_origin(), pins=True))
            return original(env, symbol, target, *args, **kwargs)

        return replace

    def watch_guards(original: Any) -> Any:
        def evaluate(env: Any, *args: Any, **kwargs: Any) -> Any:
            count = len(env.guards)
            try:
                result = original(env, *args, **kwargs)
            except Exception as error:
                if threading.get_ident() == thread:
                    complaints.append(error)
                raise
            if len(env.guards) > count and threading.get_ident() == thread:
                origin = current_origin()
                branches.extend(Branch(guard.expr, origin) for guard in env.guards[count:])
            return result

        return evaluate

    with (
        wrapped(torch.SymBool, "__bool__", watch_truth),
        wrapped(torch.SymInt, "__bool__", watch_truth),
        wrapped(ShapeEnv, "_set_replacement", watch_replacement),
        wrapped(ShapeEnv, "evaluate_sym_node", watch_guards),
    ):
        yield
    if complaints:
        raise complaints[0]
