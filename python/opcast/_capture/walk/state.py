"""Python's state around a scope: saved before it, put back for each path, and joined after."""

from __future__ import annotations

import array
import collections
import contextlib
import enum
import functools
import io
import logging
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

_LONGEST = 10_000  # a longer container is data, such as a vocabulary, and not state
_ATOMS = frozenset((bool, int, float, str, bytes, type(None), torch.dtype, torch.device))
_OPAQUE = (torch.Tensor, torch.SymInt, torch.SymFloat, type, types.ModuleType, logging.Logger)
_UNBOUND = object()


class Variable:
    """A variable of a file, a class or a closure, as a container of one item."""

    def __init__(self, holder: Any, name: str = "") -> None:
        self._holder, self._name = holder, name

    def get(self) -> Any:
        if self._name:
            table = vars(self._holder) if isinstance(self._holder, type) else self._holder
            return table.get(self._name, _UNBOUND)
        try:
            return self._holder.cell_contents
        except ValueError:
            return _UNBOUND

    def set(self, value: Any) -> None:
        if isinstance(self._holder, type):
            setattr(self._holder, self._name, value)
        elif self._name and value is _UNBOUND:
            self._holder.pop(self._name, None)
        elif self._name:
            self._holder[self._name] = value
        elif value is not _UNBOUND:
            self._holder.cell_contents = value
        elif self.get() is not _UNBOUND:
            del self._holder.cell_contents


def _contents(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict):
        return dict(dict.items(container))
    if isinstance(container, Variable):
        return {0: container.get()}
    if isinstance(container, set):
        return dict.fromkeys(container)
    return dict(enumerate(container))


def _fill(container: Any, contents: dict[Any, Any]) -> None:
    if isinstance(container, dict):
        # Never emptied, since another thread may be running the model.
        base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        for key in container.keys() - contents.keys():
            with contextlib.suppress(KeyError):
                base.__delitem__(container, key)
        if len(container) > len(contents):  # a dynamic key has had another hash since
            base.clear(container)
        for key, value in contents.items():
            base.__setitem__(container, key, value)
    elif isinstance(container, Variable):
        container.set(contents[0])
    elif isinstance(container, set):
        container.intersection_update(contents)
        container.update(contents)
    else:
        container.clear()
        container.extend(contents.values())


def _is_unchanged(container: Any, saved: dict[Any, Any]) -> bool:
    now = _contents(container)
    return len(now) == len(saved) and all(now.get(k, _UNBOUND) is v for k, v in saved.items())


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> frozenset[str]:
    nested = (_global_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*nested)


def _unwrapped(member: Any) -> Iterator[Any]:
    """A member of a class, and the functions that its decorators hide."""
    for _ in range(8):
        yield member
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, types.FunctionType | staticmethod | classmethod):
            member = getattr(member, "__wrapped__", None)
        else:
            return


Changes = dict[int, dict[Any, Any]]


class Snapshot:
    """The contents of every container that can be reached from `roots`.

    `functions` tells which functions to follow into their closures and globals. A module brings
    its forward with it, and the members of its class that are named there.
    """

    def __init__(self, roots: Iterable[Any], functions: Callable[[str], bool] | None) -> None:
        self._saved: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self._empty: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._variables: dict[tuple[int, str], Variable] = {}
        self._watched: list[tuple[Any, Any]] = []  # what cannot be put back, with its fingerprint
        self._classes: set[type] = set()
        self._functions = functions
        self._add(roots)

    def keys(self) -> set[int]:
        return {*self._saved, *map(id, self._empty)}

    def follow_functions(self, functions: Callable[[str], bool]) -> None:
        self._functions = functions
        modules = [each for each in self._seen.values() if isinstance(each, torch.nn.Module)]
        for function in self.functions():
            self._add(self._variables_of(function))
        for kind in dict.fromkeys(map(type, modules)):
            self._add(self._members_of(kind))

    def functions(self) -> list[types.FunctionType]:
        return [each for each in self._seen.values() if type(each) is types.FunctionType]

    def _members_of(self, kind: type) -> list[Any]:
        if self._functions is None or kind in self._classes:
            return []
        self._classes.add(kind)
        bases = list(filter(_is_users_namespace, kind.__mro__))
        values, pending, named = [], ["forward"], {"forward"}
        while pending:
            name = pending.pop()
            for base in (base for base in bases if name in vars(base)):
                members = list(_unwrapped(vars(base)[name]))
                codes = [each.__code__ for each in members if type(each) is types.FunctionType]
                new = set[str]().union(*map(_global_names, codes)) - named
                named |= new
                pending += [each for each in new if not each.startswith("__")]
                values += members if codes else self._variable(base, name)
        return values

    def _add(self, roots: Iterable[Any]) -> None:
        pending, seen = list(roots), self._seen
        while pending:
            value = pending.pop()
            if type(value) in _ATOMS or id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, dict | list | set | collections.deque):
                if not value:
                    self._empty.append(value)
                elif len(value) <= _LONGEST:
                    pending += self._save(value)
                if type(value) in (dict, list, set, collections.OrderedDict):
                    continue
            pending += self._parts(value)

    def _save(self, container: Any) -> Iterable[Any]:
        contents = _contents(container)
        self._saved[id(container)] = (container, contents)
        return contents.values()

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, tuple):
            return value
        if isinstance(value, types.MethodType):
            return value.__self__, value.__func__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, types.FunctionType):
            return self._variables_of(value)
        if isinstance(value, _OPAQUE):
            return ()
        if isinstance(value, torch.nn.Module):
            return vars(value), *self._members_of(type(value))
        if _has_hidden_state(value):
            self._watched.append((value, _fingerprint(value)))
        return [*_slots(value), *([vars(value)] if _has_dict(value) else [])]

    def _variables_of(self, function: types.FunctionType) -> list[Any]:
        code = function.__code__
        if self._functions is None or not self._functions(code.co_filename):
            return []
        scope, values = function.__globals__, list[Any](function.__defaults__ or ())
        places: list[tuple[Any, str]] = [(cell, "") for cell in function.__closure__ or ()]
        places += [(scope, name) for name in _global_names(code) if name in scope]
        for owner in [scope[name] for _, name in places if name]:
            if _is_users_namespace(owner):
                holder = owner if isinstance(owner, type) else vars(owner)
                places += [(holder, name) for name in _global_names(code) & vars(owner).keys()]
        return values + [value for place in places for value in self._variable(*place)]

    def _variable(self, holder: Any, name: str) -> list[Any]:
        """Saves it, and gives its value, unless that was done before."""
        if (id(holder), name) in self._variables:
            return []
        variable = self._variables[id(holder), name] = Variable(holder, name)
        value = variable.get()
        # Shims come and go under the names of functions, and of modules.
        if not (name and (callable(value) or type(value) is types.ModuleType)):
            self._save(variable)
        return [value]

    def holds(self, value: Any) -> bool:
        return id(value) in self._seen

    def key_of(self, cell: Any) -> int:
        return id(self._variables[id(cell), ""])

    def can_undo(self) -> bool:
        return all(_fingerprint(value) == saved for value, saved in self._watched)

    def container(self, key: int) -> Any:
        return self._saved[key][0]

    def saved(self, key: int) -> dict[Any, Any]:
        return self._saved[key][1]

    def changes(self) -> Changes:
        for container in filter(None, self._empty):
            self._saved.setdefault(id(container), (container, {}))
        return {
            key: _contents(container)
            for key, (container, saved) in self._saved.items()
            if not _is_unchanged(container, saved)
        }

    def apply(self, changes: Changes) -> None:
        for key, contents in changes.items():
            _fill(self.container(key), contents)

    def undo(self) -> Changes:
        changes = self.changes()
        self.apply({key: self.saved(key) for key in changes})
        return changes


def _is_users_namespace(value: Any) -> bool:
    """A class or a file whose attributes the model may keep settings in."""
    if not isinstance(value, type | types.ModuleType) or isinstance(value, enum.EnumMeta):
        return False
    package = (value.__module__ if isinstance(value, type) else value.__name__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package != "__main__"
    return not is_standard and package not in ("torch", "numpy", "opcast")


def _has_dict(value: Any) -> bool:
    return type(value).__dictoffset__ != 0 or isinstance(value, threading.local)


def _slots(value: Any) -> list[Any]:
    names = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return [getattr(value, name, None) for name in names if name != "__weakref__"]


def _has_hidden_state(value: Any) -> bool:
    if isinstance(value, np.ndarray | bytearray | array.array):
        return np.size(value) <= _LONGEST
    return bool(_slots(value)) or (isinstance(value, Iterator) and not isinstance(value, io.IOBase))


def _fingerprint(value: Any) -> Any:
    """Equal while the value is unchanged. There is no telling that of an iterator."""
    if isinstance(value, np.ndarray | bytearray | array.array):
        return np.asarray(value).tobytes()
    return object() if isinstance(value, Iterator) else list(map(id, _slots(value)))


class Unjoinable(Exception):
    """The paths leave Python in states that differ by more than the values of tensors."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool | enum.Enum)


class Joiner:
    """Goes through what each path left in the same place.

    Run it once to collect the `leaves` on which they differ, and again after `results` are set.
    """

    def __init__(self, snapshot: Snapshot, is_older: Callable[[Any], bool]) -> None:
        self.leaves: list[Sequence[Any]] = []
        self.locals: dict[int, str] = {}  # that may be left unbound where the paths do not agree
        self.dead: set[str] = set()  # those of them that nothing is expected to read
        self.left_unbound: set[str] = set()
        # An op may need a number or a size to be constant, which it is on each path alone.
        self.keeps_constants = False
        self.results: list[Any] | None = None
        self._snapshot, self._is_older = snapshot, is_older
        self._joined: dict[tuple[int, ...], Any] = {}

    def join(self, values: Sequence[Any], changes: Sequence[Changes]) -> Any:
        self._joined = {}
        result = self.value(values)
        snapshot, joined = self._snapshot, Changes()
        for key in dict.fromkeys(key for each in changes for key in each):
            tables = [each.get(key, snapshot.saved(key)) for each in changes]
            name = self.locals.get(key)
            if name is None:
                joined[key] = self._table(tables)
            elif name not in self.dead:
                with contextlib.suppress(Unjoinable):
                    joined[key] = self._table(tables)
            if name is not None and key not in joined:
                joined[key] = {0: _UNBOUND}
                self.left_unbound.add(name)
        if self.results is not None:
            snapshot.apply(joined)
        return result

    def _table(self, tables: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
        if any(table.keys() != tables[0].keys() for table in tables):
            raise Unjoinable("containers with other items")
        return {key: self.value([table[key] for table in tables]) for key in tables[0]}

    def value(self, values: Sequence[Any]) -> Any:
        first = values[0]
        is_leaf = isinstance(first, torch.Tensor | torch.SymInt | torch.SymFloat)
        if all(each is first for each in values) and (not is_leaf or self._is_older(first)):
            return first
        if all(type(each) is type(first) and type(each) in _ATOMS for each in values):  # noqa: SIM102
            if all(each == first for each in values):
                return first
        key = tuple(map(id, values))
        if key not in self._joined:
            self._joined[key] = first  # for a cycle
            try:
                self._joined[key] = self._different(values)
            except Unjoinable:
                del self._joined[key]
                raise
        return self._joined[key]

    def _leaf(self, values: Sequence[Any]) -> Any:
        if self.results is None:
            self.leaves.append(values)
            return values[0]
        return self.results.pop(0)

    def _require_no_constants(self, numbers: Sequence[Any]) -> None:
        is_plain = all(type(each) in (int, float) for each in numbers)
        if self.keeps_constants and is_plain and len(set(numbers)) > 1:
            raise Unjoinable("two constants")

    def _different(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if all(isinstance(each, torch.Tensor) for each in values):
            types_ = sorted({f"{each.dtype} of rank {each.dim()}" for each in values})
            if len(types_) > 1:
                raise Unjoinable(" and ".join(types_).replace("torch.", ""))
            for sizes in zip(*(each.shape for each in values), strict=True):
                self._require_no_constants(sizes)
            return self._leaf(values)
        kinds = {each.__class__ for each in values}
        if len(kinds) == 1 and all(map(_is_number, values)):
            self._require_no_constants(values)
            return self._leaf(values)
        if len(kinds) > 1 or any(map(self._snapshot.holds, values)):
            raise Unjoinable(" and ".join(sorted(kind.__name__ for kind in kinds)))
        if isinstance(first, tuple):
            items = list(self._table([_contents(each) for each in values]).values())
            is_named = hasattr(first, "_fields")
            return tuple.__new__(type(first), items) if is_named else type(first)(items)
        is_container = isinstance(first, dict | list | set | collections.deque)
        is_object = _has_dict(first) and not isinstance(first, (*_OPAQUE, enum.Enum))
        if isinstance(first, types.FunctionType) or not (is_container or is_object):
            with contextlib.suppress(Exception):
                if all((each == first) is True for each in values):
                    return first
            raise Unjoinable(f"two values of the type {type(first).__name__}")
        if is_container:
            contents = self._table([_contents(each) for each in values])
            if self.results is not None:
                _fill(first, contents)
        if is_object:
            self.value([vars(each) for each in values])
        return first
