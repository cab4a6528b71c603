"""Captures a module with torch.jit.trace, and finds what the trace baked in."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import Note, Origin, Refusal, refused
from .._inputs.axes import Sizer, by_name
from .._inputs.structure import Call, Tree, result_tree
from .._run.compare import agree
from .autograd import inlining
from .model_state import Attributes, as_result, run_eagerly, state_restored
from .source import converting_origin, is_users, only_validates
from .taint import DataWatcher


@dataclass
class Trace:
    module: torch.jit.ScriptModule  # takes and returns flat tensors
    result: Tree
    baked: list[Origin | None]
    notes: list[Note]
    reads_sizes: bool  # Python may have seen a size, and so the trace may hold for no other
    first_read: Origin | None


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
            inlining(notes),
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
    conversions: list[Origin | None] = []
    with state_restored(model), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", torch.jit.TracerWarning)
        # The warning's own line is the watcher's, through which each call passes.
        warnings.showwarning = lambda *_, **__: conversions.append(converting_origin())
        module = torch.jit.trace(_Flat(model, _call_model), inputs, check_trace=False)
    reads = [origin for origin in conversions if not only_validates(origin)]
    first = next((origin for origin in reads if origin and is_users(origin.file)), None)
    reads_sizes = watchers[0].reads_sizes or bool(reads)
    return Trace(module, results[0], watchers[0].baked, notes, reads_sizes, first)


def check_other_sizes(model: torch.nn.Module, call: Call, sizer: Sizer, trace: Trace) -> bool:
    """Refuses if the trace is wrong at a few other sizes. Says whether each axis took another."""

    def is_right(changes: dict[str, int]) -> bool | None:
        inputs = sizer.inputs(changes)
        try:
            expected = run_eagerly(model, call, inputs)
        except Exception:
            return None
        try:
            with state_restored(model), torch.jit.optimized_execution(False):
                return agree(trace.module(*(tensor.clone() for tensor in inputs)), expected)
        except Exception:
            return False

    took_others = True
    for name, axis in by_name(sizer.axes).items():
        now = sizer.example[name]
        sizes = {now + 1, 2 * now, 2 * now + 1, now // 2} - {0, 1, now}
        allowed = [size for size in sorted(sizes) if axis.low <= size <= (axis.high or size)]
        verdicts = {size: is_right({name: size}) for size in allowed if name not in sizer.sums}
        if wrong := [size for size, verdict in verdicts.items() if verdict is False]:
            reason = (
                f"the axis '{name}' cannot stay dynamic: the trace gives another result than the "
                f"model when it is {wrong[0]}"
            )
            advice = "script that part with torch.jit.script, or leave this axis static"
            raise refused(Refusal(reason, advice, trace.first_read))
        took_others &= not verdicts or any(verdicts.values())
    return took_others
