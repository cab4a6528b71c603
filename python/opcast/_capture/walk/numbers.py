"""Python numbers that are known only at run time: dynamic sizes, and values read from tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ... import _native
from ..source import is_users
from . import state, syntax
from .decisions import MOST_CASES, Decisions, caller

_ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
]
_DIVISIONS = ("truediv", "floordiv", "mod")
_COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


class Node:
    """The number as PyTorch's C++ sees it, which calls these methods by name."""

    shape_env = None

    def __init__(self, decisions: Decisions, value: Any) -> None:
        self.decisions, self.path = decisions, decisions.path
        self.value = value  # a Ref, or a constant that C++ has wrapped

    def current(self) -> Any:
        self.decisions.require_current(self.path)
        return self.value

    def _dtype(self) -> str:
        names = {bool: "bool", int: "int64", float: "float64"}
        return names.get(type(self.value)) or str(self.value.dtype)

    def is_int(self) -> bool:
        return self._dtype() == "int64"

    def is_float(self) -> bool:
        return self._dtype() == "float64"

    def is_bool(self) -> bool:
        return self._dtype() == "bool"

    def is_nested_int(self) -> bool:
        return False

    def is_constant(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def maybe_as_int(self) -> int | None:
        return self.value if type(self.value) is int else None

    def clone(self) -> Node:
        return self

    def wrap_int(self, value: Any) -> Node:
        return Node(self.decisions, value)

    wrap_float = wrap_bool = wrap_int

    def operate(self, name: str, *others: Node) -> Node:
        operands = [node.current() for node in (self, *others)]
        return Node(self.decisions, self.decisions.scalar(name, *operands))

    def guard_bool(self, *_: Any) -> bool:
        return self.decisions.decide(self.current())

    bool_ = expect_true = guard_size_oblivious = guard_bool

    def guard_or_false(self, *_: Any) -> bool:
        return self.decisions.known(self.current()) is True

    statically_known_true = guard_or_false

    def guard_or_true(self, *_: Any) -> bool:
        return self.decisions.known(self.current()) is not False

    def guard_int(self, file: Any = "", *_: Any) -> Any:
        if not isinstance(self.value, _native.Ref):
            return self.value
        if "python_arg_parser" in file:
            return self.decisions.stand_ins.offer(self, number(self.decisions, self.current()))
        if not self.is_int():
            self.decisions.give_up("PyTorch needs the value of a float that is not yet known")
        return self.decisions.pin(self.current())

    int_ = guard_int

    def guard_float(self, *place: Any) -> float:
        return float(self.guard_int(*place))

    def _graph_repr(self) -> Any:
        is_dynamic = isinstance(self.value, _native.Ref)
        return self.decisions.tape.text(self.value) if is_dynamic else repr(self.value)

    str = _graph_repr


def _node_method(name: str) -> Callable[..., Node]:
    return lambda self, *others: self.operate(name, *others)


for _name in (*_ARITHMETIC, *_COMPARISONS, "neg", "ceil", "floor"):
    setattr(Node, _name, _node_method(_name))
for _name in ("min", "max", "and", "or", "not", "float", "ite"):
    setattr(Node, f"sym_{_name}", _node_method(_name))
for _name in ("int_truediv", "float_truediv", "int_floordiv", "float_pow"):
    setattr(Node, _name, _node_method(_name.partition("_")[2]))


def is_parsing_arguments() -> bool:
    """Whether the caller's caller is a C++ function of PyTorch that the walk has just called."""
    return sys._getframe(2).f_code.co_name == "_call_function"


def _only_formats() -> bool:
    """Whether the number is wanted for a `%` in a message."""
    frame = caller()
    return is_users(frame.f_code.co_filename) and syntax.is_formatting_a_report(frame)


class Number:
    """Arithmetic is recorded. A comparison is a decision at once, and gives a plain bool."""

    node: Any
    _key: float | None = None
    _is_logarithm = False

    def operate(self, name: str, *operands: Any) -> Any:
        decisions = self.node.decisions
        result = number(decisions, decisions.scalar(name, *map(_operand, operands)))
        if isinstance(result, Number) and operands[0] is self and self._keeps_sign(name, operands):
            result._is_logarithm = True
            if isinstance(result, Integer):
                decisions.take_for_granted(decisions.scalar("ge", result.node.value, 0))
        return result

    def _keeps_sign(self, name: str, operands: Any) -> bool:
        """A size's logarithm is not negative, so 2 ** ceil(log2(n)) is an int."""
        if name.startswith("log"):
            return bool(self.node.is_int())
        if name == "truediv":
            return self._is_logarithm and type(operands[1]) is float and operands[1] > 0
        return self._is_logarithm and name in ("ceil", "floor", "int", "round")

    def apply(self, name: str) -> Any:
        return self.operate(name, self)

    def __bool__(self) -> bool:
        return bool(self.apply("bool"))

    def __float__(self) -> float:
        decisions = self.node.decisions
        if is_parsing_arguments():
            return float(decisions.stand_ins.offer(self, self))
        if _only_formats():
            return 0.0
        if self.node.is_int():
            return float(decisions.pin(self.node.current()))
        decisions.retry_with_shims()
        decisions.refuse_number(self.node.current(), "needs a plain number")
        raise AssertionError

    def __int__(self) -> int:
        if _only_formats():
            return 0
        whole = self.apply("int")
        return whole if type(whole) is int else int(self.node.decisions.pin(whole.node.current()))

    def __round__(self, digits: Any = None) -> Any:
        if digits is None or self.node.is_int() and digits >= 0:
            return self.apply("round")
        return round(int(self) if self.node.is_int() else float(self), digits)

    def __divmod__(self, other: Any) -> Any:
        return self.operate("floordiv", self, other), self.operate("mod", self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return self.operate("floordiv", other, self), self.operate("mod", other, self)

    def __format__(self, form: str) -> str:
        """A message may name the size. Any other text has to be that of the number itself."""
        if syntax.is_reporting(sys._getframe(1)):
            return str(self.node.str())
        return format(self._plain("makes text, and so needs a plain number"), form)

    def __repr__(self) -> str:
        if syntax.is_reporting(sys._getframe(1)):
            return str(self.node.str())
        return repr(self._plain("makes text, and so needs a plain number"))

    __str__ = __repr__

    def _plain(self, use: str) -> int:
        if not self.node.is_int():
            self.node.decisions.refuse_number(self.node.current(), use)
        return int(self.node.decisions.pin(self.node.current(), use))

    def __copy__(self, *_: Any) -> Any:
        return self

    __deepcopy__ = __copy__

    def __hash__(self) -> int:
        """That of the key which it equals. All others collide, and so are compared."""
        if not _is_saving_state():
            keys = syntax.keys_in_use(caller())
            if keys is None or len(keys) > MOST_CASES:
                self._key = self._plain("uses a key, and so needs a plain number")
            else:
                candidates: list[Any] = sorted(keys)
                self._key = next((key for key in candidates if self == key), None)
        return hash(self._key)


def _is_saving_state() -> bool:
    """Copying a dict hashes and compares its keys, which is no decision of the model's."""
    return sys._getframe(2).f_globals is vars(state)


def _operand(value: Any) -> Any:
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        node: Any = value.node
        return node.current()
    return value.item() if isinstance(value, np.generic) else value


def _require_divisor(divisor: Any) -> None:
    if syntax.is_caught(ZeroDivisionError) and divisor == 0:
        raise ZeroDivisionError("division by zero")


def _binary(name: str, *, is_reflected: bool) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if not isinstance(other, int | float | np.integer | np.floating | torch.SymInt):
            return NotImplemented
        if name == "eq" and _is_saving_state():
            return self is other
        first, second = (other, self) if is_reflected else (self, other)
        if name == "pow" and isinstance(first, int) and isinstance(second, int) and second < 0:
            first = self.operate("float", first)
        if name in _DIVISIONS and isinstance(second, Number):
            _require_divisor(second)
        return self.operate(name, first, second)

    return method


def _unary(name: str) -> Callable[[Number], Any]:
    return lambda self: self.apply(name)


for _name in _ARITHMETIC:
    setattr(Number, f"__{_name}__", _binary(_name, is_reflected=False))
    setattr(Number, f"__r{_name}__", _binary(_name, is_reflected=True))
for _name in _COMPARISONS:
    setattr(Number, f"__{_name}__", _binary(_name, is_reflected=False))
for _name in ("neg", "pos", "abs", "ceil", "floor", "trunc", "sym_float", "sym_sqrt"):
    setattr(Number, f"__{_name}__", _unary(_name))
for _name in ("min", "max"):
    setattr(Number, f"__sym_{_name}__", _binary(_name, is_reflected=False))
# NumPy's functions call the method of their own name on an object that they do not know.
for _name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos"):
    setattr(Number, _name, _unary(_name))


class Integer(Number, torch.SymInt):
    """`isinstance` takes it for an int, so that the model does what it does with a plain size."""

    __class__ = property(lambda _: int)

    def __index__(self) -> int:
        decisions = self.node.decisions
        if is_parsing_arguments():
            return int(decisions.stand_ins.offer(self, self))
        return int(decisions.pin(self.node.current()))

    def __invert__(self) -> Any:
        return self.operate("sub", -1, self)

    def bit_length(self) -> Any:
        return (2 * self.apply("abs") + 1).apply("log2").apply("floor")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute '{name}'")
        return getattr(int(self), name)


class Real(Number, torch.SymFloat):
    __class__ = property(lambda _: float)

    def is_integer(self) -> bool:
        return bool(self == self.apply("floor"))


def number(decisions: Decisions, value: Any) -> Any:
    """A result of the recording as a Python number."""
    if not isinstance(value, _native.Ref):
        return value
    if value.dtype == "bool":
        return decisions.decide(value)
    kind: Any = Integer if value.dtype == "int64" else Real
    return kind(Node(decisions, value))
