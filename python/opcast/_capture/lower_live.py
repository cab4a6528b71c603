"""Takes each kind of live model through capture to the native module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from .. import _native
from .._errors import UnsupportedError, refused
from .._inputs.axes import (
    Sizer,
    add_cache_axes,
    apply_ranges,
    from_dynamic_axes,
    from_dynamic_shapes,
)
from .._inputs.structure import Call, Tree
from .._options import CompileOptions
from .._run.program import warn
from . import arguments, internals
from .custom import Translations
from .job import Compiler, Job, T
from .script import PreparedScript, prepare_script
from .walk.model import Request, Walked, walk
from .walk.signals import CannotWalk, Refused

if TYPE_CHECKING:
    from .fallbacks import PreparedCapture


class NeedsWeights(UnsupportedError):
    """The model is on the meta device, and the older captures have to run it."""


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


def _warn_of_registered_symbolics(used_ops: set[str] | None) -> None:
    registered = internals.registered_symbolics()
    for op in sorted(registered if used_ops is None else registered & used_ops):
        warn(
            f"the symbolic that is registered for {op} is not used; give "
            "custom_translation_table a function in torch ops or an opcast.CustomNode"
        )


def _prepare_walk(job: Job, *, keeps_ops: bool, inlines: bool) -> PreparedWalk:
    options = job.options
    request = Request(
        job.model,
        job.call,
        job.sizer,
        options.input_names,
        job.translations,
        _native.check_options(options),
        inlines=inlines,
        state_io=options.state_io,
        folds_weights=options.fold_weights,
        decomposes=not (keeps_ops or options.fallthrough),
    )
    walked = walk(request)
    job.sizer.pin(walked.static_axes)
    _warn_of_registered_symbolics(walked.ops)
    for name in sorted(walked.unused_symbolics):
        warn(f"{name}.forward is exported, and not its symbolic; autograd_inlining=False uses that")
    return PreparedWalk(job, walked)


def prepare(
    job: Job, *, dynamo: bool, keeps_ops: bool = False, inlines: bool = True
) -> PreparedWalk | PreparedCapture | PreparedScript:
    """Does all that needs the model. Use it while `capturing`.

    With `keeps_ops`, an op without a rule is not decomposed, since PyTorch is there to run it.
    """
    if isinstance(job.model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        job.translations.require_no_functions()
        _warn_of_registered_symbolics(None)
        return prepare_script(job, job.model, job.call.arguments(job.sizer.tensors), None, [])
    if isinstance(job.model, torch.nn.Module):
        try:
            return _prepare_walk(job, keeps_ops=keeps_ops, inlines=inlines)
        except Refused as stop:
            if dynamo or not stop.is_on_data:
                raise refused(stop.refusal) from None
            job.fallback = stop.refusal
        except CannotWalk as stop:
            job.fallback = stop.refusal
        if any(weight.is_meta for weight in (*job.model.parameters(), *job.model.buffers())):
            advice = "load the weights: only the walk works without them, and it stopped here"
            refusal = replace(job.fallback, advice=advice)
            raise NeedsWeights(str(refusal), [refusal])

    from . import fallbacks

    _warn_of_registered_symbolics(None)
    if job.fallback is None:
        if not dynamo:
            warn("`dynamo=False` has no effect on an ExportedProgram, which is captured already")
        return fallbacks.prepare_program(job)
    return fallbacks.prepare_module(job) if dynamo else fallbacks.prepare_trace(job)
