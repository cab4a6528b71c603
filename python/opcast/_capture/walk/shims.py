"""Python's `int`, `float`, `len` and `math` can return only plain numbers.

In a file that applies one to a dynamic value, the name is shadowed for the length of the walk by a
function that passes the value on, and is the original for everything else.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from ..source import is_users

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
    if len(args) == 1 and issubclass(kind, torch.SymInt | torch.SymFloat | torch.Tensor):
        kind = args[0].__class__
    shim = sys._getframe(1).f_globals.get(kind.__name__)
    return shim if isinstance(shim, _StandsIn) and shim.original is kind else kind


def _range(_: type, *args: Any) -> Any:
    """Only the count has to be a plain number."""
    args = tuple(each if (number := _number(each)) is None else number for each in args)
    if len(args) < 2 or all(_number(each) is None for each in args):
        return range(*args)
    start, stop, step = (*args, 1)[:3]
    count: Any = (stop - start + step - (1 if step > 0 else -1)) // step
    if _number(count) is not None:
        count = count.operate("max", count, 0)
    if _number(start) is None and _number(step) is None:
        return range(start, start + operator.index(count) * step, step)
    return tuple(start + index * step for index in range(count))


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


def _by_formula(original: Callable[..., Any], formula: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if all(_number(each) is None for each in args):
            return original(*args, **kwargs)
        return formula(*(a if (n := _number(a)) is None else n for a in args), **kwargs)

    return function


def _hypot(*sides: Any) -> Any:
    squares: Any = sum(side * side for side in sides)
    return squares.apply("sqrt")


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    scale = _extreme(max)(abs(_FLOAT(a)), abs(_FLOAT(b)))
    return bool(abs(a - b) <= _extreme(max)(rel_tol * scale, float(abs_tol)))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "isclose": _is_close,
    "fabs": lambda x: abs(_FLOAT(x)),
    "isqrt": lambda x: x.apply("sqrt").apply("floor"),
    "hypot": _hypot,
}
_MATH = types.ModuleType("math")
vars(_MATH).update(vars(math))
vars(_MATH).update({name: _math_function(name) for name in (*_FUNCTIONS, "ceil", "floor", "pow")})
vars(_MATH).update({name: _by_formula(vars(math)[name], each) for name, each in _FORMULAS.items()})

_SHIMS: dict[int, Any] = {
    id(int): _INT,
    id(float): _FLOAT,
    id(len): _len,
    id(range): _StandsIn("range", (), {"__new__": _range, "original": range}),
    id(min): _extreme(min),
    id(max): _extreme(max),
    id(math): _MATH,
    **{id(vars(math)[name]): shim for name, shim in vars(_MATH).items() if callable(shim)},
}
_TYPE = _StandsIn("type", (), {"__new__": _type_of, "original": type})


def _is_cached(value: Any) -> bool:
    """A cache would keep what this walk made, and cannot take a dynamic size as its key."""
    return type(value).__name__ == "_lru_cache_wrapper"


def _shim_for(value: Any) -> Any:
    return value.__wrapped__ if _is_cached(value) else _SHIMS.get(id(value), value)


@functools.lru_cache(maxsize=1024)
def _calls_type(code: types.CodeType) -> bool:
    """Whether it calls the builtin `type`, and does not merely read an attribute of that name."""
    return any(i.opname == "LOAD_GLOBAL" and i.argval == "type" for i in dis.get_instructions(code))


class Shims:
    def __init__(self) -> None:
        self._replaced: list[tuple[dict[str, Any], str, Any]] = []
        self._methods: list[tuple[type, str, Any]] = []
        self._covered: dict[int, types.CodeType] = {}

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
        # A file that is imported inside the function, or whose functions are named through it.
        names = () if only else frame.f_code.co_names
        files = [*frame.f_locals.values(), *(scope.get(name) for name in names)]
        for file in (vars(each) for each in files if type(each) is types.ModuleType):
            for name in file.keys() & names if file is not vars(_MATH) else ():
                if _is_cached(file[name]) or file is vars(math):
                    self._replace(file, name, _shim_for(file[name]))
        owner = frame.f_locals.get("self") if not only else None
        for kind in type(owner).__mro__ if isinstance(owner, torch.nn.Module) else ():
            for name in vars(kind).keys() & frame.f_code.co_names:
                if _is_cached(method := vars(kind)[name]):
                    self._methods.append((kind, name, method))
                    setattr(kind, name, method.__wrapped__)
                    count = -1
        return len(self._replaced) > count

    def cover_type_tests(self, code: types.CodeType, scope: dict[str, Any]) -> bool:
        """Makes `type(n) is int` and its like hold in the code, and in the functions it names."""
        count, pending = len(self._replaced), [(code, scope)]
        while pending:
            code, scope = pending.pop()
            if id(code) in self._covered or not is_users(code.co_filename):
                continue
            self._covered[id(code)] = code
            names = code.co_names
            if "type" in names and "type" not in scope and _calls_type(code):
                self._replace(scope, "type", _TYPE)
            values = [scope[name] for name in names if name in scope]
            modules = [vars(value) for value in values if type(value) is types.ModuleType]
            values += [module[name] for module in modules for name in names if name in module]
            pending += [
                (v.__code__, v.__globals__) for v in values if type(v) is types.FunctionType
            ]
            pending += [(each, scope) for each in code.co_consts if type(each) is types.CodeType]
        return len(self._replaced) > count

    def _replace(self, scope: dict[str, Any], name: str, shim: Any) -> None:
        if scope.get(name) is not shim:
            self._replaced.append((scope, name, scope.get(name, _ABSENT)))
            scope[name] = shim

    def remove(self) -> None:
        for method in self._methods:
            setattr(*method)
        while self._replaced:
            scope, name, value = self._replaced.pop()
            if value is _ABSENT:
                del scope[name]
            else:
                scope[name] = value
