"""Takes each kind of live model through capture to the native compiler."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import _guards, _native, _trace
from ._axes import Axis, Sizer
from ._capture import AxisPinned, Capture, CaptureFailed, capture_module
from ._custom import Translations
from ._errors import Note, Refusal, UnsupportedError, UsageError, first_line, refused
from ._fx import Walker
from ._model_state import run_eagerly
from ._options import CompileOptions
from ._rescue import decompose_refused
from ._source import origin_of_error
from ._structure import Call, unique_names

_RESCUE_ROUNDS = 6  # a decomposition may call ops that need one too

# The part of an export that no longer needs the model.
Compilation = Callable[[], _native.Compiled]


@dataclass
class Job:
    """One model to compile. `options.input_names` names every input."""

    model: Any
    call: Call
    sizer: Sizer
    options: CompileOptions
    translations: Translations

    def options_for(self, default_names: Sequence[str]) -> CompileOptions:
        given = list(self.options.output_names)
        rest = unique_names(default_names[len(given) :], [*self.options.input_names, *given])
        return replace(self.options, output_names=given + rest)


def compile_capture(job: Job, capture: Capture) -> _native.Compiled:
    replacements: dict[Node, GraphModule] = job.translations.replacements(capture)
    first_error = None
    for _ in range(_RESCUE_ROUNDS):
        walker = Walker(capture, replacements, job.translations.custom_calls)
        model = walker.model(job.options.input_names)
        options = replace(
            job.options_for(capture.output_names), custom_nodes=job.translations.nodes
        )
        try:
            return _native.compile(model, options, capture.notes)
        except UnsupportedError as error:
            first_error, last_error = first_error or error, error
            if not decompose_refused(error.refusals, walker, replacements):
                break
    if last_error is first_error:
        raise last_error
    # Report the user's own calls, not the ops that they decompose to.
    left = {r.origin.name.split(".")[0] for r in last_error.refusals if r.origin}
    assert first_error is not None
    own = [r for r in first_error.refusals if r.origin and r.origin.name.split(".")[0] in left]
    raise (refused(*own) if own else last_error) from None


def _spec(value: Any, axes: dict[int, Axis]) -> str:
    if value is None:
        return "none"
    if not isinstance(value, torch.Tensor):
        return f"{type(value).__name__}={str(value).lower()}"

    def word(axis: Axis) -> str:
        text = axis.name if axis.size(2) == 2 else f"{axis.name}_x{axis.scale}_{axis.offset}"
        return "".join(letter if letter.isalnum() else "_" for letter in text)

    sizes = [word(axes[i]) if i in axes else str(size) for i, size in enumerate(value.shape)]
    return f"{str(value.dtype).removeprefix('torch.')}[{','.join(sizes)}]"


def _prepare_script(
    job: Job, module: Any, call: tuple[Any, Any], output_names: Sequence[str], notes: list[Note]
) -> Compilation:
    from . import _script

    specs, position = [], 0
    for name, value in _script.input_specs(module, *call):
        specs.append(f"{name}:{_spec(value, job.sizer.axes.get(position, {}))}")
        position += isinstance(value, torch.Tensor)
    options = replace(job.options_for(output_names), inputs=specs)
    options = replace(options, custom_nodes=job.translations.nodes_by_op())
    model = _native.script_model(*_script.serialise(module))
    return lambda: _native.compile(model, options, notes)


def prepare_script_module(job: Job) -> Compilation:
    job.translations.require_no_functions()
    return _prepare_script(job, job.model, job.call.arguments(job.sizer.tensors), [], [])


def _require_runnable(job: Job) -> None:
    try:
        run_eagerly(job.model, job.call, job.sizer.tensors)
    except Exception as error:
        raise UsageError(f"the model fails on the example inputs: {first_line(error)}") from error


def prepare_trace(job: Job, fallback_from: Refusal | None = None) -> Compilation:
    """A fallback must be right, where a trace that the user asked for may bake in data."""
    try:
        trace = _trace.trace_module(job.model, job.call, job.sizer, job.translations.functions)
    except Exception as error:
        _require_runnable(job)
        failure = Refusal(
            f"torch.jit.trace failed: {first_line(error)}", "", origin_of_error(error)
        )
        raise refused(*filter(None, [fallback_from, failure])) from error

    notes = trace.notes
    baked = "this line turns the input's data into a Python value, which a trace keeps fixed"
    if fallback_from:
        advice = (
            "use torch.cond or torch.where, or torch.jit.script; or pass dynamo=False to accept "
            "the example's value"
        )
        if trace.baked:
            raise refused(*(Refusal(baked, advice, each) for each in trace.baked), fallback_from)
        message = f"traced with torch.jit.trace, because {fallback_from.reason}"
        notes.append(Note("capture", message, fallback_from.origin))
    notes += [Note("capture", baked, origin) for origin in trace.baked]
    if not trace.baked:
        more, untested = _trace.check_other_sizes(job.model, job.call, job.sizer, trace)
        notes += more
        for name in sorted(untested):
            message = (
                f"the model accepted no other size of '{name}', so the trace is unchecked there"
            )
            notes.append(Note("capture", message))
    inputs = (job.sizer.tensors, {})
    return _prepare_script(job, trace.module, inputs, trace.output_names, notes)


def prepare_module(job: Job) -> tuple[Compilation, Capture | None]:
    try:
        capture = capture_module(job.model, job.call, job.sizer, job.options.input_names)
    except CaptureFailed as failure:
        cause = failure.__cause__ or failure
        reason = f"torch.export could not capture the model ({first_line(cause)})"
        return prepare_trace(job, Refusal(reason, "", origin_of_error(cause))), None
    except AxisPinned as pinned:
        with contextlib.suppress(UnsupportedError):
            compiled = prepare_trace(job, pinned.refusals[0])()
            if sum(note.kind == "capture" for note in compiled.notes()) == 1:
                return lambda: compiled, None
        raise refused(*pinned.refusals) from None
    capture.notes += _guards.check_other_sizes(job.model, job.call, job.sizer, capture)
    return lambda: compile_capture(job, capture), capture
