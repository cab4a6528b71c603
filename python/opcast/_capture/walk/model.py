"""Walks a whole model."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ... import _native
from ..._errors import Note, Refusal, UnsupportedError
from ..._inputs.axes import Axis, Sizer, by_name
from ..._inputs.structure import Call, Tree, result_tree
from .. import internals
from ..custom import Translations
from ..model_state import state_restored
from ..patching import wrapped
from ..source import is_users
from . import libraries, symbolics, syntax
from .assignments import keep_assignments
from .decisions import Decisions, Lessons, Site
from .modes import observing
from .recorder import Recorder
from .scopes import Scope
from .signals import Again, Broken, CannotWalk, Refused
from .state import Snapshot
from .statements import Part
from .tensors import RealTensors, Traced, dtype_name, traced

_MOST_TRIES = 1000
_MOST_FAILURES = 3


@dataclass(frozen=True)
class Request:
    model: torch.nn.Module
    call: Call
    sizer: Sizer
    input_names: Sequence[str]
    translations: Translations
    opset: int
    inlines: bool = True  # a Function's real `forward`, though it has a `symbolic` too
    state_io: bool = False
    folds_weights: bool = True
    decomposes: bool = True  # an op without a rule, if PyTorch has a decomposition of it


@dataclass
class Walked:
    model: _native.Model
    result: Tree
    notes: list[Note]
    static_axes: set[str]
    ops: set[str]
    unused_symbolics: set[str]


def _class_name(module: torch.nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__qualname__}"


class _Walk:
    def __init__(self, request: Request, lessons: Lessons, snapshot: Snapshot) -> None:
        self._request, self._lessons, self._snapshot = request, lessons, snapshot
        model = request.model
        self._axes = by_name(request.sizer.axes)
        optional = {name for name, axis in self._axes.items() if axis.may_be_static}
        self._decisions = decisions = Decisions(lessons, optional, _class_name(model))
        real = RealTensors(
            decisions,
            model,
            knows_parameters=request.folds_weights,
            has_state_inputs=request.state_io,
        )
        self._recorder = Recorder(
            decisions, real, request.translations, decomposes=request.decomposes
        )
        self._modules = {id(module): (path, module) for path, module in model.named_modules()}
        self._notes = decisions.notes
        self._results: list[Tree] = []

    def _symbol(self, axis: Axis) -> _native.Size:
        sizer, tape = self._request.sizer, self._decisions.tape
        example = sizer.example[axis.name]
        if axis.name in self._lessons.static_axes or axis.low == axis.high:
            return _native.Size(example)
        symbol = _native.Size.symbol(axis.name, axis.low, axis.high, example)
        low = axis.low
        if axis.size(low) == 0 and example != low and axis.name not in sizer.may_be_empty:
            low += axis.step
        steps = None if axis.high is None else (axis.high - low) // axis.step
        count = _native.Size.symbol(f"steps of {axis.name}", 0, steps, None)
        if axis.name not in sizer.sums:
            tape.define(symbol, count * axis.step + low if steps != 0 else _native.Size(low))
        return symbol

    def _add_inputs(self) -> list[Traced]:
        request, decisions = self._request, self._decisions
        sizer, tape = request.sizer, decisions.tape
        plain = {
            name: _native.Size.symbol(name, axis.low, axis.high, None)
            for name, axis in self._axes.items()
        }
        for total, terms in sizer.sums.items():
            first, second = (plain[term] if isinstance(term, str) else term for term in terms)
            tape.define(plain[total], _native.Size(0) + first + second)
        symbols = {name: self._symbol(axis) for name, axis in self._axes.items()}
        inputs = []
        for position, (name, tensor) in enumerate(zip(request.input_names, sizer.tensors)):  # noqa: B905
            if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
                decisions.give_up(f"the input '{name}' is sparse, quantized or nested")
            axes = sizer.axes.get(position, {})
            shape = [
                symbols[axes[i].name] * axes[i].scale + axes[i].offset if i in axes else size
                for i, size in enumerate(tensor.shape)
            ]
            ref = tape.add_input(name, dtype_name(tensor.dtype), shape, tensor.stride())
            decisions.inputs.append(ref)
            for index, axis in axes.items():
                if not isinstance(ref.shape[index], int):
                    decisions.axes.setdefault(axis.name, ref.shape[index])
            device = torch.device("cpu") if tensor.is_meta else tensor.device
            inputs.append(traced(self._recorder, ref, device))
        return inputs

    def _entering(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """For `Module.__call__`. A call that takes decisions is a scope."""
        decisions = self._decisions

        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != decisions.thread or module is self._request.model:
                return original(module, *args, **kwargs)
            if isinstance(module, torch.jit.ScriptModule):
                decisions.give_up("the model calls a TorchScript module")
            known = self._modules.get(id(module))
            path = known[0] if known else decisions.sites[-1].module
            site = Site(type(module), path, _class_name(module))
            roots = [module, args, kwargs]
            return self._scoped(site, roots, lambda: original(module, *args, **kwargs))

        return call

    def _choosing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """For `torch.cond`, which is an `if` like any other."""
        decisions = self._decisions

        def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
            if threading.get_ident() != decisions.thread:
                return original(pred, true_fn, false_fn, operands)
            site = replace(decisions.sites[-1], key=original)
            roots = [true_fn, false_fn, operands]
            return self._scoped(site, roots, lambda: (true_fn if pred else false_fn)(*operands))

        return cond

    def _enter_part(self, part: Part) -> Any:
        site = replace(self._decisions.sites[-1], key=id(part.function.__code__))
        if part.decides:
            self._lessons.scopes.add(site.key)
        return self._scoped(site, [part.function], part.function, part)

    def _scoped(
        self, site: Site, roots: list[Any], function: Callable[[], Any], part: Part | None = None
    ) -> Any:
        sites, lessons = self._decisions.sites, self._lessons
        sites.append(site)
        try:
            if site.key not in lessons.scopes or site.key in lessons.unjoinable:
                return function()
            snapshot = Snapshot(roots, is_users)
            return Scope(self._recorder, self._notes, site.key, snapshot, part).walk(function)
        finally:
            sites.pop()

    def gives_up_counts(self, *, has_failed: bool) -> bool:
        """A file that squeezes as the example does is better than one that fails, or none."""
        decisions = self._decisions
        gives_up = decisions.has_decided_counts and (has_failed or decisions.has_checks)
        if gives_up:
            self._lessons.leaves_counts_to_rules = True
            self._lessons.unjoinable.clear()
        return gives_up

    def blamed_scopes(self, failure: CannotWalk | Refused) -> set[Hashable]:
        """Those whose Ifs hid something that the rest of the model may have needed to know."""
        decisions = self._decisions
        is_aliasing = "share memory" in failure.refusal.reason
        return decisions.branching if is_aliasing else decisions.joined_sizes

    def _call_model(self, inputs: list[Traced]) -> dict[str, Any]:
        request = self._request
        # The model may rebind an input in place, and each path needs it as it was.
        own = [traced(self._recorder, each.ref, each.home) for each in inputs]
        args, kwargs = request.call.arguments(own)
        self._recorder.real.assigned.clear()
        tree = result_tree(request.model(*args, **kwargs))
        self._results.append(tree)
        leaves = [_as_output(leaf.value) for leaf in tree.leaves()]
        names = [f"{index} {leaf.name}" for index, leaf in enumerate(tree.leaves())]
        modules = [module for _, module in self._modules.values()]
        outputs = keep_assignments(self._recorder, self._snapshot, modules, leaves)
        return dict(zip(names, outputs, strict=True))

    def _require_dynamic_axes(self) -> None:
        decisions = self._decisions
        for name, size in decisions.axes.items():
            low, high = decisions.tape.limits(size)
            if low != high or name not in decisions.last_narrowed:
                continue
            if self._axes[name].may_be_static:
                self._lessons.static_axes.add(name)
                raise Again
            reason = f"the axis '{name}' cannot stay dynamic: the model fixes it at {low}"
            advice = "leave this axis out of the dynamic ones"
            raise Refused(Refusal(reason, advice, decisions.last_narrowed[name]), is_on_data=False)

    def run(self) -> Walked:
        recorder, decisions, lessons = self._recorder, self._decisions, self._lessons
        inputs = self._add_inputs()
        lessons.statements.enter = self._enter_part
        applying = symbolics.applying(recorder, self._request.opset, inlines=self._request.inlines)
        try:
            with (
                internals.whole_calls(),
                _without_cast_cache(),
                wrapped(torch.nn.Module, "__call__", self._entering),
                wrapped(torch, "cond", self._choosing),
                libraries.substituted(),
                wrapped(torch.autograd.Function, "apply", applying),
                observing(recorder),
            ):
                scope = Scope(recorder, self._notes, None, self._snapshot)
                outputs = [
                    recorder.ref(v) for v in scope.walk(lambda: self._call_model(inputs)).values()
                ]
            self._require_dynamic_axes()
            if recorder.real.has_changed_arrays():
                raise CannotWalk("the model writes to a NumPy array that a tensor shares")
            states = self._states()
            try:
                decisions.tape.read([*outputs, *states, *decisions.inputs])
            except UnsupportedError as error:
                raise CannotWalk(str(error)) from None
            model = decisions.tape.finish(outputs, states)
        finally:
            for path in (*decisions.paths, decisions.path):
                path.is_current = False
        notes, ops = list(dict.fromkeys(self._notes)), recorder.op_names()
        return Walked(model, self._results[0], notes, lessons.static_axes, ops, lessons.inlined)

    def _states(self) -> list[_native.Ref]:
        """A parameter that the model changes is no output, unless it is an input too."""
        states = []
        for entry in self._recorder.real.changed_weights():
            if self._request.state_io or not isinstance(entry.tensor, torch.nn.Parameter):
                states.append(entry.ref)
            else:
                message = (
                    f"the model changes {entry.name}, which starts from its saved value on each "
                    "call of the file; state_io (--state-io) makes it an input"
                )
                self._notes.append(Note("state", message))
        return states


def _as_output(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, bool) else value


@contextlib.contextmanager
def _without_cast_cache() -> Iterator[None]:
    """Autocast would keep the casts of weights beyond the walk."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def _holds_traced(value: Any, depth: int = 4) -> bool:
    if isinstance(value, dict | list | tuple) and depth:
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return any(_holds_traced(item, depth - 1) for item in items)
    return isinstance(value, Traced | torch.SymInt | torch.SymFloat)


@contextlib.contextmanager
def _primed(request: Request) -> Iterator[None]:
    """Gives the modules that keep settings from their first call those of the example."""
    modules = libraries.unprimed(request.model)
    before = [dict(vars(module)) for module in modules]
    try:
        if modules:
            after = before
            with state_restored(request.model), contextlib.suppress(Exception):
                args, kwargs = request.call.arguments([t.clone() for t in request.sizer.tensors])
                request.model(*args, **kwargs)
                after = [dict(vars(module)) for module in modules]
            for module, attributes in zip(modules, after, strict=True):
                vars(module).update(attributes)
        yield
    finally:
        for module, attributes in zip(modules, before, strict=True):
            vars(module).update(attributes)


def _walk_until_settled(request: Request) -> Walked:
    lessons = Lessons()
    snapshot = Snapshot([request.model], None)
    own = snapshot.keys()
    snapshot.follow_functions(is_users)
    for function in snapshot.functions():
        lessons.shims.cover_type_tests(function.__code__, function.__globals__)
    failures: list[CannotWalk | Refused] = []
    try:
        for _ in range(_MOST_TRIES):
            attempt = _Walk(request, lessons, snapshot)
            try:
                walked = attempt.run()
                if not attempt.gives_up_counts(has_failed=False):
                    return walked
            except Again:
                pass
            except (CannotWalk, Refused) as failure:
                if attempt.gives_up_counts(has_failed=True):
                    snapshot.undo()
                    continue
                failures.append(failure)
                blamed = attempt.blamed_scopes(failure)
                if not blamed or len(failures) == _MOST_FAILURES:
                    raise failures[0] from failures[0].__cause__
                lessons.unjoinable |= blamed
            except Broken as broken:
                raise broken.__cause__ or broken from None
            snapshot.undo()
        raise CannotWalk("the walk did not settle")
    finally:
        lessons.shims.remove()
        lessons.statements.remove()
        syntax.forget()
        # What the model did to the rest of the program stays, as after one call of it.
        changes = snapshot.changes()
        stale = [key for key in changes if key in own or _holds_traced(changes[key])]
        snapshot.apply({key: snapshot.saved(key) for key in stale})


def walk(request: Request) -> Walked:
    """Raises CannotWalk or Refused. Use it while `capturing`."""
    if name := internals.missing_name():
        raise CannotWalk(f"this version of PyTorch has no {name}")
    with _primed(request):
        return _walk_until_settled(request)
