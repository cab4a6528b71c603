"""Takes nested inputs and outputs apart into named tensors, and puts inputs together again."""

from __future__ import annotations

import copy
import enum
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._errors import UsageError
from . import caches

_NUMBERS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_OPAQUE = (torch.nn.Module, type, enum.Enum, types.FunctionType, types.ModuleType)


@dataclass
class Tree:
    """A value and what it contains. A leaf is an input or an output of the graph."""

    name: str
    value: Any
    is_leaf: bool = False
    children: dict[Any, Tree] = field(default_factory=dict)
    assemble: Callable[[dict[Any, Any]], Any] | None = None

    def walk(self) -> Iterator[Tree]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def leaves(self) -> list[Tree]:
        return [tree for tree in self.walk() if tree.is_leaf]

    def rebuild(self, leaves: Iterator[Any]) -> Any:
        """The same structure around other leaves."""
        if self.is_leaf:
            leaf = next(leaves)
            return leaf if isinstance(self.value, torch.Tensor) else leaf.item()
        if self.assemble is None:
            return self.value
        return self.assemble({key: child.rebuild(leaves) for key, child in self.children.items()})


def _with_items(mapping: Any, items: dict[Any, Any]) -> Any:
    if isinstance(mapping, dict) and hasattr(mapping, "__dataclass_fields__"):
        return type(mapping)(**items)  # a ModelOutput
    result = copy.copy(mapping) if hasattr(mapping, "__setitem__") else {}
    for key, item in items.items():
        result[key] = item
    return result


def _with_attributes(value: Any, attributes: dict[Any, Any]) -> Any:
    result = copy.copy(value)
    for key, item in attributes.items():
        object.__setattr__(result, key, item)
    return result


def _open(value: Any) -> tuple[dict[Any, Any], Callable[[dict[Any, Any]], Any]] | None:
    """A container's items, and how to make one like it from other items."""
    if caches.is_cache(value):
        return caches.named_tensors(value), lambda items: caches.with_tensors(value, items)
    if isinstance(value, Mapping):
        return dict(value.items()), lambda items: _with_items(value, items)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = dict(zip(value._fields, value, strict=True))
        return fields, lambda items: tuple.__new__(type(value), items.values())
    if isinstance(value, list | tuple):
        return dict(enumerate(value)), lambda items: type(value)(list(items.values()))
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        attributes = {key: getattr(value, key) for key in value.__dataclass_fields__}
        return attributes, lambda items: _with_attributes(value, items)
    if registered := pytree.SUPPORTED_NODES.get(type(value)):
        parts, context = registered.flatten_fn(value)
        unflatten = registered.unflatten_fn
        return dict(enumerate(parts)), lambda items: unflatten(list(items.values()), context)
    if hasattr(value, "__dict__") and not isinstance(value, _OPAQUE):
        return dict(vars(value)), lambda items: _with_attributes(value, items)
    return None


def take_apart(value: Any, name: str, *, is_output: bool, parents: tuple[int, ...] = ()) -> Tree:
    """Tensors are leaves, and so are numbers that are returned. Anything else is a constant."""
    if isinstance(value, torch.Tensor) or (is_output and isinstance(value, _NUMBERS)):
        return Tree(name, value, is_leaf=True)
    opened = None if id(value) in parents else _open(value)
    if opened is None:
        return Tree(name, value)
    items, assemble = opened
    separator = "_"
    if caches.is_cache(value):
        name, separator = "present" if is_output else "past_key_values", "."
        if not is_output:
            caches.require_whole_history(value)
    children = {}
    for key, item in items.items():
        prefix = name or ("output" if isinstance(key, int) else "")
        children[key] = take_apart(
            item,
            f"{prefix}{separator}{key}" if prefix else str(key),
            is_output=is_output,
            parents=(*parents, id(value)),
        )
    return Tree(name, value, children=children, assemble=assemble)


def result_tree(result: Any) -> Tree:
    """What a model returned. Its leaves are in depth-first order, and leave out the Nones."""
    return take_apart(result, "", is_output=True)


def flat_outputs(result: Any) -> list[Any]:
    return [leaf.value for leaf in result_tree(result).leaves()]


def output_names(result: Tree) -> list[str]:
    names = [leaf.name or "output" for leaf in result.leaves()]
    return ["output"] if names == ["output_0"] else unique_names(names)


def unique_names(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    used, result = set(taken), []
    for name in names:
        candidate, count = name, 0
        while candidate in used:
            count += 1
            candidate = f"{name}_{count}"
        used.add(candidate)
        result.append(candidate)
    return result


def parameters_of(model: Any) -> list[inspect.Parameter]:
    """The parameters of the model's forward."""
    function = getattr(model, "forward", model)
    if isinstance(function, torch._C.ScriptMethod | torch._C.ScriptFunction):
        skipped = isinstance(function, torch._C.ScriptMethod)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        schema: Any = function.schema
        return [inspect.Parameter(a.name, kind) for a in schema.arguments[skipped:]]
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def positional_names(parameters: Sequence[inspect.Parameter]) -> list[str]:
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class Call:
    """The arguments of one call to a model, in the order of its signature."""

    def __init__(
        self,
        parameters: Sequence[inspect.Parameter],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.parameters = parameters
        names = positional_names(parameters)[: len(args)]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "input")
        names += [f"{rest}_{index}" for index in range(len(args) - len(names))]
        if repeated := set(names) & set(kwargs):
            raise UsageError(f"'{min(repeated)}' is given both in args and in kwargs")
        order = {parameter.name: index for index, parameter in enumerate(parameters)}
        keywords = sorted(kwargs, key=lambda key: order.get(key, len(order)))
        values = dict(zip(names, args, strict=True)) | {key: kwargs[key] for key in keywords}
        self._positional_count = len(args)
        self.has_keywords = bool(kwargs)
        self.tree = Tree(
            "",
            values,
            children={key: take_apart(item, key, is_output=False) for key, item in values.items()},
            assemble=dict,
        )

    def names(self) -> list[str]:
        return unique_names([leaf.name for leaf in self.tree.leaves()])

    def tensors(self) -> list[torch.Tensor]:
        return [torch.as_tensor(leaf.value) for leaf in self.tree.leaves()]

    def arguments(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The args and kwargs of the same call on other tensors."""
        items = list(self.tree.rebuild(iter(tensors)).items())
        count = self._positional_count
        return [value for _, value in items[:count]], dict(items[count:])
