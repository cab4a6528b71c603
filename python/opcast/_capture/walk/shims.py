"""Python's `int`, `float`, `len` and `math` can return only plain numbers.

In a file that applies one to a dynamic value, the name is shadowed for the length of the walk by a
function that passes the value on, and is the original for everything else.
"""

from __future__ import annotations

import builtins
import functools
import linecache
import math
import re
import types
from collections.abc import Callable
from typing import Any

import torch

_ABSENT = object()
_FUNCTIONS = [
    "sqrt",
    "exp",
    "log",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "erf",
]
_COMPARES_TYPES = re.compile(r"\btype\(.*\)\s*(?:is |==|!=|in |not in ).*\b(?:int|float)\b")


def _number(value: Any) -> Any:
    """The dynamic number that `value` is or holds, or None."""
    if isinstance(value, torch.Tensor):
        value = value.item()
    return value if isinstance(value, torch.SymInt | torch.SymFloat) else None


class _StandsIn(type):
    """The metaclass of a builtin type's shim, which takes the type's place in tests too."""

    original: type

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.original)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.original)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.original

    def __hash__(cls) -> int:
        return hash(cls.original)


def _converter(kind: type) -> type:
    def convert(_: type, *args: Any, **kwargs: Any) -> Any:
        number = _number(args[0]) if len(args) == 1 else None
        return kind(*args, **kwargs) if number is None else number.apply(kind.__name__)

    return _StandsIn(kind.__name__, (kind,), {"__new__": convert, "original": kind})


_INT, _FLOAT = _converter(int), _converter(float)


def _type_of(_: type, *args: Any) -> Any:
    kind = type(*args)
    if len(args) == 1 and issubclass(kind, torch.SymInt | torch.SymFloat):
        kind = args[0].__class__
    return _INT if kind is int else _FLOAT if kind is float else kind


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)


def _extreme(original: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or (len(args) == 1 and not isinstance(args[0], list | tuple)):
            return original(*args, **kwargs)
        items = args[0] if len(args) == 1 else args
        # Between an int and a float the choice also decides the type, so it stays a decision.
        if not items or {item.__class__ for item in items} not in ({int}, {float}):
            return original(*args)

        def pick(a: Any, b: Any) -> Any:
            number = next((each for each in (a, b) if _number(each) is not None), None)
            return original(a, b) if number is None else number.operate(original.__name__, a, b)

        return functools.reduce(pick, items)

    return extreme


def _math_function(name: str) -> Callable[..., Any]:
    original = getattr(math, name)

    def function(value: Any, *rest: Any) -> Any:
        number = _number(value)
        if name == "pow":
            return _FLOAT(value) ** _FLOAT(rest[0])
        if number is None:
            return original(value, *rest)
        return number.apply(name) / function(rest[0]) if rest else number.apply(name)

    return function


_MATH = types.ModuleType("math")
vars(_MATH).update(vars(math))
vars(_MATH).update({name: _math_function(name) for name in (*_FUNCTIONS, "ceil", "floor", "pow")})

_SHIMS: dict[int, Any] = {
    id(int): _INT,
    id(float): _FLOAT,
    id(len): _len,
    id(min): _extreme(min),
    id(max): _extreme(max),
    id(math): _MATH,
    **{id(vars(math)[name]): shim for name, shim in vars(_MATH).items() if callable(shim)},
}
_TYPE = _StandsIn("type", (), {"__new__": _type_of, "original": type})


def _shim_for(value: Any) -> Any:
    # A cache would keep what this walk made, and cannot take a dynamic size as its key.
    if type(value).__name__ == "_lru_cache_wrapper":
        return value.__wrapped__
    return _SHIMS.get(id(value), value)


@functools.cache
def compares_types(file: str) -> bool:
    """Whether the file has a test such as `type(n) is int`."""
    lines = linecache.getlines(file)
    return any("type(" in line and _COMPARES_TYPES.search(line) for line in lines)


class Shims:
    def __init__(self) -> None:
        self._replaced: list[tuple[dict[str, Any], str, Any]] = []

    def install(self, frame: types.FrameType, *, only: tuple[str, ...] = ()) -> bool:
        """Shadows what the frame's code uses. Says whether that changed anything."""
        scope, count = frame.f_globals, len(self._replaced)
        for name in frame.f_code.co_names:
            if only and name not in only:
                continue
            value = scope.get(name, vars(builtins).get(name))
            shim = _shim_for(value)
            if shim is not value:
                self._replace(scope, name, shim)
            if name in ("type", "int", "float") and compares_types(frame.f_code.co_filename):
                for kind in (_TYPE, _INT, _FLOAT):
                    self._replace(scope, kind.__name__, kind)
        return len(self._replaced) > count

    def _replace(self, scope: dict[str, Any], name: str, shim: Any) -> None:
        if scope.get(name) is not shim:
            self._replaced.append((scope, name, scope.get(name, _ABSENT)))
            scope[name] = shim

    def remove(self) -> None:
        while self._replaced:
            scope, name, value = self._replaced.pop()
            if value is _ABSENT:
                del scope[name]
            else:
                scope[name] = value
