"""Takes each kind of live model through capture to the native module."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from .. import _native
from .._errors import Note, Refusal, UnsupportedError, UsageError, first_line, refused
from .._inputs.axes import (
    Axis,
    Sizer,
    add_cache_axes,
    apply_ranges,
    from_dynamic_axes,
    from_dynamic_shapes,
)
from .._inputs.structure import Call, Tree, output_names, unique_names
from .._options import CompileOptions
from .._run.program import warn
from . import arguments, guards, script
from .custom import Translations
from .exporting import AxisPinned, Capture, CaptureFailed, adopt_program, capture_module
from .fx import Walker
from .model_state import run_eagerly
from .rescue import decompose_refused
from .source import origin_of_error
from .trace import check_other_sizes, trace_module
from .walk.model import Request, Walked, walk
from .walk.signals import CannotWalk, Refused

_RESCUE_ROUNDS = 6  # a decomposition may call ops that need one too

T = TypeVar("T")
Compiler = Callable[[_native.Model, CompileOptions, list[Note]], T]


@dataclass
class Job:
    """One model to compile. `options.input_names` names every input."""

    model: Any
    call: Call
    sizer: Sizer
    options: CompileOptions
    translations: Translations
    fallback: Refusal | None = None  # why the model could not be walked

    def options_for(self, result: Tree | None) -> CompileOptions:
        given = list(self.options.output_names)
        defaults = output_names(result) if result else []
        rest = unique_names(defaults[len(given) :], [*self.options.input_names, *given])
        return replace(self.options, output_names=given + rest)


def make_job(
    model: Any,
    call: Call,
    options: CompileOptions,
    dynamic_shapes: Any,
    dynamic_axes: Mapping[str, Any] | None,
    translations: Translations,
    axis_ranges: Mapping[str, Any] | None = None,
) -> Job:
    is_eager = isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)
    if is_eager:
        call = arguments.with_shaped_caches(model, call)

    def names() -> list[str]:
        return arguments.input_names_for(call, options.input_names)

    axes = from_dynamic_axes(dynamic_axes or {}, call, names())
    if isinstance(dynamic_shapes, torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, *call.arguments(call.tensors()))
    if dynamic_shapes is not None:
        if axes:
            warn("the inputs in `dynamic_axes` have no effect, since `dynamic_shapes` is given")
        axes = from_dynamic_shapes(dynamic_shapes, call, names)
    if is_eager:
        add_cache_axes(axes, call)
    apply_ranges(axes, axis_ranges or {})
    # A program or a script may have inputs that the example does not show.
    surplus = list(options.input_names[len(names()) :])
    if surplus and is_eager:
        warn(f"`input_names` has more names than there are inputs, so {surplus} are unused")
    named = replace(options, input_names=names() + ([] if is_eager else surplus))
    return Job(model, call, Sizer(axes, call), named, translations)


@dataclass
class PreparedWalk:
    job: Job
    walked: Walked
    capture: None = None

    @property
    def result(self) -> Tree:
        return self.walked.result

    def compile(self, compiler: Compiler[T]) -> T:
        options = replace(
            self.job.options_for(self.result), custom_nodes=self.job.translations.nodes
        )
        return compiler(self.walked.model, options, self.walked.notes)


@dataclass
class PreparedCapture:
    """What is left of an export once it no longer needs the model, and can run beside others."""

    job: Job
    capture: Capture

    @property
    def result(self) -> Tree | None:
        return self.capture.result

    def compile(self, compiler: Compiler[T]) -> T:
        job, translations = self.job, self.job.translations
        replacements = translations.replacements(self.capture)
        errors = []
        for _ in range(_RESCUE_ROUNDS):
            walker = Walker(self.capture, replacements, translations.custom_calls)
            model = walker.model(job.options.input_names)
            options = replace(job.options_for(self.result), custom_nodes=translations.nodes)
            try:
                return compiler(model, options, self.capture.notes)
            except UnsupportedError as error:
                errors.append(error)
            if not decompose_refused(errors[-1].refusals, walker, replacements):
                break
        # Report the user's own calls, not the ops that they decompose to.
        left = {_call_of(refusal) for refusal in errors[-1].refusals}
        own = [refusal for refusal in errors[0].refusals if _call_of(refusal) in left]
        if len(own) == len(errors[0].refusals):
            raise errors[0]
        raise refused(*own) if len({_call_of(each) for each in own}) == len(left) else errors[-1]


def _call_of(refusal: Refusal) -> str:
    return refusal.origin.name.partition(".")[0] if refusal.origin else ""


@dataclass
class PreparedScript:
    archive: bytes
    weights: dict[str, torch.Tensor]
    example_sizes: dict[str, int]
    strided_inputs: dict[int, tuple[list[int], list[int]]]
    options: CompileOptions
    notes: list[Note]
    result: Tree | None
    capture: None = None

    def compile(self, compiler: Compiler[T]) -> T:
        def attempt(example_sizes: dict[str, int] | None) -> T:
            model = _native.script_model(
                self.archive, self.weights, example_sizes, self.strided_inputs
            )
            return compiler(model, self.options, self.notes)

        with contextlib.suppress(UnsupportedError):
            return attempt(None)
        # With their types, which PyTorch is now asked for, refused calls can fall back or through.
        return attempt(self.example_sizes)


def _spec(value: Any, axes: dict[int, Axis]) -> str:
    if value is None:
        return "none"
    if not isinstance(value, torch.Tensor):
        return f"{type(value).__name__}={str(value).lower()}"

    def word(axis: Axis) -> str:
        text = axis.name if axis.size(2) == 2 else f"{axis.name}_x{axis.scale}_{axis.offset}"
        # Escaped, no name can be taken for a size or for a part of the spec's syntax.
        return "".join(f"%{byte:02x}" for byte in text.encode())

    sizes = [word(axes[i]) if i in axes else str(size) for i, size in enumerate(value.shape)]
    return f"{str(value.dtype).removeprefix('torch.')}[{','.join(sizes)}]"


def _prepare_script(
    job: Job, module: Any, call: tuple[Any, Any], result: Tree | None, notes: list[Note]
) -> PreparedScript:
    specs, strided, position = [], {}, 0
    for place, (name, value) in enumerate(script.input_specs(module, *call)):
        if isinstance(value, torch.Tensor) and not value.is_contiguous():
            strided[place] = list(value.shape), list(value.stride())
        specs.append(f"{name}:{_spec(value, job.sizer.axes.get(position, {}))}")
        position += isinstance(value, torch.Tensor)
    given = {spec.partition(":")[0].partition(".")[0] for spec in specs}
    nodes = job.translations.nodes_by_op()
    options = replace(job.options_for(result), inputs=specs, custom_nodes=nodes)
    return PreparedScript(
        *script.serialise(module, given), dict(job.sizer.example), strided, options, notes, result
    )


def _require_runnable(job: Job) -> None:
    try:
        run_eagerly(job.model, job.call, job.sizer.tensors)
    except Exception as error:
        raise UsageError(f"the model fails on the example inputs: {first_line(error)}") from error


def _prepare_trace(
    job: Job, fallback_from: Refusal | None = None, *, must_vary: bool = False
) -> PreparedScript:
    """A fallback must be right, where a trace that the user asked for may bake in data."""
    earlier = [fallback_from] if fallback_from else []
    try:
        trace = trace_module(job.model, job.call, job.sizer, job.translations.functions)
    except Exception as error:
        _require_runnable(job)
        reason = f"torch.jit.trace failed: {first_line(error)}"
        raise refused(*earlier, Refusal(reason, "", origin_of_error(error))) from error

    notes = trace.notes
    baked = "this line turns the input's data into a Python value, which a trace keeps fixed"
    if fallback_from:
        advice = (
            "use torch.cond or torch.where, or torch.jit.script; or pass dynamo=False to accept "
            "the example's value"
        )
        if trace.baked:
            raise refused(*(Refusal(baked, advice, each) for each in trace.baked), *earlier)
        message = f"traced with torch.jit.trace, because {fallback_from.reason}"
        notes.append(Note("capture", message, fallback_from.origin))
    notes += [Note("capture", baked, origin) for origin in trace.baked]
    if not trace.baked:
        doubts = check_other_sizes(job.model, job.call, job.sizer, trace, is_thorough=bool(earlier))
        if doubts and must_vary:
            raise refused(*earlier)
        notes += doubts
    return _prepare_script(job, trace.module, (job.sizer.tensors, {}), trace.result, notes)


def _prepare_module(job: Job) -> PreparedCapture | PreparedScript:
    try:
        capture = capture_module(job.model, job.call, job.sizer, job.options.input_names)
    except CaptureFailed as failure:
        cause = failure.__cause__ or failure
        reason = f"torch.export could not capture the model ({first_line(cause)})"
        fallback_from = Refusal(reason, "", origin_of_error(cause))
    except AxisPinned as pinned:
        with contextlib.suppress(UnsupportedError):
            return _prepare_trace(job, pinned.refusals[0], must_vary=True)
        raise refused(*pinned.refusals) from None
    else:
        capture.notes += guards.check_other_sizes(job.model, job.call, job.sizer, capture)
        return PreparedCapture(job, capture)
    return _prepare_trace(job, fallback_from)


def _prepare_walk(job: Job, *, keeps_ops: bool) -> PreparedWalk:
    options = job.options
    request = Request(
        job.model,
        job.call,
        job.sizer,
        options.input_names,
        job.translations,
        state_io=options.state_io,
        folds_weights=options.fold_weights,
        decomposes=not (keeps_ops or options.fallthrough),
    )
    walked = walk(request)
    job.sizer.pin(walked.static_axes)
    return PreparedWalk(job, walked)


def export_program(job: Job) -> torch.export.ExportedProgram | None:
    """What torch.export makes of a model that was walked. Use it while `capturing`."""
    try:
        return capture_module(job.model, job.call, job.sizer, job.options.input_names).program
    except (CaptureFailed, AxisPinned):
        return None


Prepared = PreparedWalk | PreparedCapture | PreparedScript


def prepare(job: Job, *, dynamo: bool, keeps_ops: bool = False) -> Prepared:
    """Does all that needs the model. Use it while `capturing`.

    With `keeps_ops`, an op without a rule is not decomposed, since PyTorch is there to run it.
    """
    if isinstance(job.model, torch.export.ExportedProgram):
        if not dynamo:
            warn("`dynamo=False` has no effect on an ExportedProgram, which is captured already")
        return PreparedCapture(
            job, adopt_program(job.model, job.sizer.axes, job.options.input_names)
        )
    if isinstance(job.model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        job.translations.require_no_functions()
        return _prepare_script(job, job.model, job.call.arguments(job.sizer.tensors), None, [])
    try:
        return _prepare_walk(job, keeps_ops=keeps_ops)
    except Refused as stop:
        if dynamo or not stop.is_on_data:
            raise refused(stop.refusal) from None
        job.fallback = stop.refusal
    except CannotWalk as stop:
        job.fallback = stop.refusal
    return _prepare_module(job) if dynamo else _prepare_trace(job)
