"""Captures a module with torch.jit.trace, and finds what the trace baked in."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.jit._fuser import optimized_execution
from torch.jit._trace import TracerWarning

from .._errors import Note, Origin, Refusal, refused
from .._inputs.axes import Sizer, by_name
from .._inputs.structure import Call, Tree, result_tree
from .._run.compare import agree
from . import traced_tree
from .autograd import inlined
from .model_state import Attributes, as_result, run_eagerly, state_restored
from .patching import wrapped
from .source import converting_origin, only_validates
from .taint import DataWatcher


@dataclass
class Trace:
    module: torch.jit.ScriptModule  # takes and returns flat tensors
    result: Tree
    baked: list[Origin | None]
    notes: list[Note]
    reads_sizes: bool  # Python may have seen a size, and so the trace may hold for no other


class _Flat(torch.nn.Module):
    """Shares the model's members rather than holding the model, so that names stay as they are."""

    function: Any

    def __init__(self, model: torch.nn.Module, function: Any) -> None:
        super().__init__()
        vars(self).update(
            _modules=dict(model._modules),
            _parameters=dict(model._parameters),
            _buffers=dict(model._buffers),
            training=model.training,
            function=function,
        )

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(tensors)


def _as_tensor(value: Any) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else as_result(value)


def trace_module(
    model: torch.nn.Module, call: Call, sizer: Sizer, functions: Mapping[Any, Any]
) -> Trace:
    """`functions` replace the ops that are their keys. Use it while `capturing`."""
    results: list[Tree] = []
    notes: list[Note] = []
    watchers: list[DataWatcher] = []

    def _call_model(tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        attributes = Attributes(model)
        with (
            wrapped(torch.autograd.Function, "apply", inlined),
            DataWatcher(tensors, functions) as watcher,
        ):
            args, kwargs = call.arguments(tensors)
            results.append(result_tree(model(*args, **kwargs)))
        watchers.append(watcher)
        for name, old in attributes.replaced_tensors():
            if watcher.has_read(old):
                message = f"the model assigns to '{name}'; the export starts from its present value"
                notes.append(Note("state", message + " on every call"))
        return tuple(_as_tensor(leaf.value) for leaf in results[0].leaves())

    # An empty cache would take the model's first-call branches.
    grown = {name: 2 for name in sizer.may_be_empty if sizer.example[name] == 0}
    inputs = tuple(tensor.clone() for tensor in sizer.inputs(grown))
    conversions: set[Origin | None] = set()
    with state_restored(model), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", TracerWarning)
        # The warning's own line is the watcher's, through which each call passes.
        warnings.showwarning = lambda *_, **__: conversions.add(converting_origin())
        module = traced_tree.trace(_Flat(model, _call_model), inputs)
    reads_sizes = watchers[0].reads_sizes or not all(map(only_validates, conversions))
    return Trace(module, results[0], watchers[0].baked, notes, reads_sizes)


def check_other_sizes(
    model: torch.nn.Module, call: Call, sizer: Sizer, trace: Trace, *, is_thorough: bool
) -> list[Note]:
    """Refuses if the trace is wrong at another size.

    Unless `is_thorough`, two sizes that are right settle an axis, and the model is not run at all
    if Python saw no size.
    """
    if not is_thorough and not trace.reads_sizes:
        return []

    def is_right(changes: dict[str, int]) -> bool | None:
        inputs = sizer.inputs(changes)
        try:
            expected = run_eagerly(model, call, inputs)
        except Exception:
            return None
        try:
            with state_restored(model), optimized_execution(False):
                return agree(trace.module(*(tensor.clone() for tensor in inputs)), expected)
        except Exception:
            return False

    notes, refusals = [], []
    for name, axis in by_name(sizer.axes).items():
        if name in sizer.sums:
            continue
        now = sizer.example[name]
        # The model may need other axes of this size to change with it.
        alike = [other for other, size in sizer.example.items() if size == now]
        verdicts: dict[int, bool | None] = {}
        # The first two are far from the example, and one is odd where that is even.
        sizes = (2 * now + 1 - now % 2, 1, now + 1, 2 * now, 3 * now + 1, now - 1, now // 2)
        for size in dict.fromkeys(sizes):
            if not is_thorough and list(verdicts.values()) == [True, True]:
                break
            if size != now and size >= max(axis.low, 1) and size <= (axis.high or size):
                verdicts[size] = is_right({name: size})
                if verdicts[size] is None and len(alike) > 1:
                    verdicts[size] = is_right(dict.fromkeys(alike, size))
        wrong = [size for size, verdict in verdicts.items() if verdict is False]
        message = f"the trace gives another result than the model when '{name}' is "
        if wrong == [1]:
            notes.append(Note("capture", message + "1"))
        elif wrong:
            advice = (
                "avoid int(), len(), and Python loops and branches on sizes; or script that part "
                "with torch.jit.script; or leave this axis out of the dynamic ones"
            )
            reason = f"the axis '{name}' cannot stay dynamic: {message}{wrong[0]}"
            refusals.append(Refusal(reason, advice))
        # A size of 1 broadcasts, even against a size that the model fixes.
        elif not any(verdict for size, verdict in verdicts.items() if size > 1 or axis.high == 2):
            message = f"the model took no other size of '{name}', so the trace is unchecked there"
            notes.append(Note("capture", message))
    if refusals:
        raise refused(*refusals)
    return notes
