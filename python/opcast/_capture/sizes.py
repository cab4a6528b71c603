"""Spells capture's symbolic sizes with the user's names for them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy

from .._inputs.axes import Axis
from . import internals
from .exporting import Capture


class Symbol(NamedTuple):
    name: str
    low: int | None  # None for unbounded
    high: int | None
    example: int | None


def _finite(bound: Any) -> int | None:
    return int(bound) if bound.is_Integer and abs(int(bound)) < 2**62 else None


class SizeNames:
    """Sizes go to the native module as text in plain identifiers, which `symbols` explains."""

    def __init__(self, capture: Capture) -> None:
        self.symbols: dict[str, Symbol] = {}
        self._capture = capture
        self._texts: dict[Any, str] = {}
        self._spelling: dict[Any, Any] = {}
        self._declared: dict[tuple[int, int], str] = {}
        self._keys: dict[str, sympy.Symbol] = {}
        inputs = capture.user_inputs()
        uses = [
            (position, index, axis, inputs[position].shape[index])
            for position, entry in capture.axes.items()
            for index, axis in entry.items()
        ]
        # Where the model makes two axes equal, a name that the user chose is the one to keep.
        for position, index, axis, size in sorted(uses, key=lambda use: not use[2].is_named):
            expression = size.node.expr
            is_new = expression.is_Symbol and expression not in self._spelling
            if axis.is_named or is_new:
                spelled = axis.size(self._key(axis, size.node.hint))
                self._declared[position, index] = str(spelled)
                if is_new:
                    self._spelling[expression] = spelled

    def _key(self, axis: Axis, example: int) -> sympy.Symbol:
        if axis.name not in self._keys:
            key = self._keys[axis.name] = sympy.Symbol(f"axis{len(self._keys)}", integer=True)
            low = axis.low if axis.low > 2 else 0
            self.symbols[key.name] = Symbol(axis.name, low, axis.high, int(axis.root(example)))
        return self._keys[axis.name]

    def declared(self, position: int, shape: Sequence[int | str]) -> list[int | str]:
        """The shape of an input, with each axis under its own name."""
        return [self._declared.get((position, index), size) for index, size in enumerate(shape)]

    def text(self, size: Any) -> int | str:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        if expression.is_Integer:
            return int(expression)
        if expression not in self._texts:
            for symbol in expression.free_symbols - self._spelling.keys():
                self._add_symbol(symbol, size.node.shape_env)
            self._texts[expression] = self._spelled(expression)
        return self._texts[expression]

    def _spelled(self, expression: Any) -> str:
        """As sympy's srepr, which is slow, and would simplify what is put in for a symbol."""
        if expression.is_Symbol:
            spelling = self._spelling.get(expression, expression)
            if spelling.is_Symbol:
                return f"Symbol('{spelling.name}')"
            return self._spelled(spelling)
        if not expression.args:
            return str(sympy.srepr(expression))
        return f"{type(expression).__name__}({', '.join(map(self._spelled, expression.args))})"

    def _add_symbol(self, symbol: Any, env: Any) -> None:
        bounds = env.var_to_range.get(symbol)
        low, high = (_finite(bounds.lower), _finite(bounds.upper)) if bounds else (None, None)
        example = internals.example_of(env, symbol)
        if example is not None and low is not None and low <= 2:
            low = min(low, 0)
        name = internals.given_name(env, symbol)
        name = name if name.isidentifier() else symbol.name
        self.symbols[symbol.name] = Symbol(
            name, low, high, None if example is None else int(example)
        )

    def readable(self, expression: Any) -> str:
        """With the user's names."""
        names = {key: sympy.Symbol(name) for name, key in self._keys.items()}
        spelling = {old: new.xreplace(names) for old, new in self._spelling.items()}
        with sympy.evaluate(False):
            return str(expression.xreplace(spelling))

    def metadata(self) -> list[tuple[str, str]]:
        env = self._capture.shape_env()
        conditions = {env.replace(branch.condition) for branch in self._capture.branches}
        guards = sorted({self.readable(c) for c in conditions if c.free_symbols})
        return [("opcast.guards", json.dumps(guards))] if guards else []
