"""How a model's arguments and results are nested, as plain data that a bundle can hold."""

from __future__ import annotations

import collections
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .._errors import UsageError
from . import caches
from .structure import Call, Tree

_LITERALS = (bool, int, float, str, type(None))
_NUMBERS = {"bool": (bool, torch.SymBool), "int": (int, torch.SymInt)}


def _fixed_values(call: Call) -> dict[str, str]:
    """The arguments that are no inputs of the graph, with the defaults that were left to apply."""
    given = {t.name: t.value for t in call.tree.walk() if not t.is_leaf and t.assemble is None}
    unset = {p.name: p.default for p in call.parameters if p.name not in call.tree.children}
    simple = (*_LITERALS, torch.dtype)
    return {name: repr(v) for name, v in (unset | given).items() if isinstance(v, simple)}


def describe_arguments(call: Call) -> dict[str, Any]:
    return {
        "parameters": [[parameter.name, parameter.kind.name] for parameter in call.parameters],
        "inputs": call.names(),
        "fixed": _fixed_values(call),
        "defaults": {
            p.name: repr(p.default) for p in call.parameters if isinstance(p.default, _LITERALS)
        },
    }


class Arguments:
    """Flattens a call as the example was, and rejects one that the graph was not made for."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.parameters = [
            inspect.Parameter(name, getattr(inspect.Parameter, kind))
            for name, kind in description["parameters"]
        ]
        self.names: list[str] = list(description["inputs"])
        self._fixed: dict[str, str] = dict(description["fixed"])
        self._defaults: dict[str, str] = dict(description["defaults"])
        leading = Call(self.parameters, [None] * len(self.names), {}).tree.children
        self._takes_plain_tensors = list(leading) == self.names and all(
            self._defaults.get(name) == value for name, value in self._fixed.items()
        )

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """One value for each of `names`; None for a cache that has no tensors yet."""
        is_plain = self._takes_plain_tensors and not kwargs and len(args) == len(self.names)
        if is_plain and all(hasattr(value, "dtype") for value in args):
            return list(args)
        call = Call(self.parameters, args, kwargs)
        for tree in call.tree.walk():
            tree.is_leaf |= tree.name in self.names and isinstance(tree.value, int)
            tree.is_leaf |= hasattr(tree.value, "__array__") and not tree.children
        values = dict(zip(call.names(), (leaf.value for leaf in call.tree.leaves()), strict=True))
        if extra := values.keys() - set(self.names):
            raise UsageError(f"'{min(extra)}' was not a tensor in the example, and is no input")
        unset = {k: v for k, v in self._defaults.items() if k not in call.tree.children}
        for name, value in (unset | _fixed_values(call)).items():
            if self._fixed.get(name, "None") != value and not name.startswith("past_key_values"):
                if name in self.names:
                    break
                was = self._fixed.get(name, "unset")
                raise UsageError(
                    f"'{name}' is fixed at its value in the example, {was}, not {value}"
                )
        for name in self.names:
            if name not in values and not name.startswith("past_key_values."):
                raise UsageError(f"the input '{name}' is missing")
        return [values.get(name) for name in self.names]


def describe_result(tree: Tree, classes: dict[str, type]) -> dict[str, Any]:
    """Adds the classes that it names to `classes`."""
    value = tree.value
    if tree.is_leaf:
        kinds = (kind for kind, types in _NUMBERS.items() if isinstance(value, types))
        return {"leaf": "tensor" if isinstance(value, torch.Tensor) else next(kinds, "float")}
    if tree.assemble is None:
        return {"constant": value if isinstance(value, _LITERALS) else None}
    name = f"{type(value).__module__}:{type(value).__qualname__}"
    classes[name] = type(value)
    tests = {
        "cache": caches.is_cache(value),
        "dict": isinstance(value, Mapping),
        "namedtuple": hasattr(value, "_fields"),
        "list": isinstance(value, list),
        "tuple": isinstance(value, tuple),
    }
    return {
        "kind": next((kind for kind, applies in tests.items() if applies), "object"),
        "class": name,
        "keys": [key if isinstance(key, _LITERALS) else str(key) for key in tree.children],
        "items": [describe_result(child, classes) for child in tree.children.values()],
    }


class _Record(dict[Any, Any]):
    """Stands in for a class whose module is not imported."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _find_class(name: str) -> type | None:
    """Only a class for holding data, from a module that is imported already."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_plain = found in (dict, collections.OrderedDict, torch.Size)
    holds_data = any(
        hasattr(found, mark) for mark in ("_fields", "n_fields", "__dataclass_fields__")
    )
    return found if isinstance(found, type) and (is_plain or holds_data) else None


def build_result(
    spec: Mapping[str, Any], leaves: Iterator[Any], classes: Mapping[str, type]
) -> Any:
    if "leaf" in spec:
        leaf = next(leaves)
        return leaf if spec["leaf"] == "tensor" else leaf.item()
    if "constant" in spec:
        return spec["constant"]
    values = [build_result(item, leaves, classes) for item in spec["items"]]
    kind, items = spec["kind"], dict(zip(spec["keys"], values, strict=True))
    if kind == "cache":
        return caches.from_tensors(items) or _Record(items)
    known: Any = classes.get(spec["class"]) or _find_class(spec["class"])
    if kind == "list":
        return values
    if kind == "tuple":
        return (known or tuple)(values)
    if kind == "namedtuple":
        return tuple.__new__(known or collections.namedtuple("Result", items, rename=True), values)
    if known is None or (kind == "dict" and not issubclass(known, dict)):
        return _Record(items)
    if kind == "dict":
        is_model_output = hasattr(known, "__dataclass_fields__")
        result = known(**items) if is_model_output else known()
        for key, value in items.items():
            result[key] = value
        return result
    result = object.__new__(known)
    for key, value in items.items():
        object.__setattr__(result, key, value)
    return result


def count_leaves(spec: Mapping[str, Any]) -> int:
    return 1 if "leaf" in spec else sum(map(count_leaves, spec.get("items", ())))
