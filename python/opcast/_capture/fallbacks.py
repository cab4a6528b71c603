"""torch.export and torch.jit.trace, for a model that cannot be walked.

Importing this takes longer than most exports, so it is done only when needed.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import torch

from .._errors import Note, Refusal, UnsupportedError, UsageError, first_line, refused
from .._inputs.structure import Tree
from .._run.compare import agree
from .custom_fx import FxTranslations
from .exporting import AxisPinned, Capture, CaptureFailed, adopt_program, capture_module
from .fx import Walker
from .guards import unproven
from .interpret import interpret
from .job import Compiler, Job, T
from .model_state import run_eagerly
from .rescue import decompose_refused
from .script import PreparedScript, prepare_script
from .source import origin_of_error
from .trace import check_other_sizes, trace_module

_RESCUE_ROUNDS = 6  # a decomposition may call ops that need one too


@dataclass
class PreparedCapture:
    """What is left of an export once it no longer needs the model, and can run beside others."""

    job: Job
    capture: Capture

    @property
    def result(self) -> Tree | None:
        return self.capture.result

    def compile(self, compiler: Compiler[T]) -> T:
        job, translations = self.job, FxTranslations(self.job.translations)
        replacements = translations.replacements(self.capture)
        errors = []
        for _ in range(_RESCUE_ROUNDS):
            walker = Walker(self.capture, replacements, translations.custom_calls)
            model = walker.model(job.options.input_names)
            options = replace(job.options_for(self.result), custom_nodes=job.translations.nodes)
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


def _require_runnable(job: Job) -> None:
    try:
        run_eagerly(job.model, job.call, job.sizer.tensors)
    except Exception as error:
        raise UsageError(f"the model fails on the example inputs: {first_line(error)}") from error


def prepare_trace(
    job: Job, fallback_from: Refusal | None = None, *, must_vary: bool = False
) -> PreparedScript:
    """A fallback must be right, where a trace that the user asked for may bake in data."""
    # PyTorch's own errors often come from deep inside it, where the walk knows the user's line.
    earlier = [each for each in (job.fallback, fallback_from) if each and fallback_from]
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
    if not trace.baked and (trace.reads_sizes or earlier):
        took_others = check_other_sizes(job.model, job.call, job.sizer, trace)
        if must_vary and not took_others:
            raise refused(*earlier)
    if trace.reads_sizes and job.sizer.example:
        sizes = ", ".join(f"{name} = {size}" for name, size in job.sizer.example.items())
        message = f"the file is right only where the model's Python goes as it does for {sizes}"
        notes.append(Note("capture", message, trace.first_read))
    return prepare_script(job, trace.module, (job.sizer.tensors, {}), trace.result, notes)


def _repeats_the_model(job: Job, capture: Capture) -> bool:
    """torch.export drops some things in silence, such as an assignment to `.data`."""
    tensors = job.sizer.tensors
    try:
        expected = run_eagerly(job.model, job.call, tensors)
        if agree(interpret(capture, tensors)[0], expected):
            return True
        return not agree(run_eagerly(job.model, job.call, tensors), expected)  # it is random
    except Exception:
        return True  # such as an op that only the target can run


def prepare_module(job: Job) -> PreparedCapture | PreparedScript:
    try:
        capture = capture_module(job.model, job.call, job.sizer, job.options.input_names)
    except CaptureFailed as failure:
        cause = failure.__cause__ or failure
        reason = f"torch.export could not capture the model ({first_line(cause)})"
        return prepare_trace(job, Refusal(reason, "", origin_of_error(cause)))
    except AxisPinned as pinned:
        with contextlib.suppress(UnsupportedError):
            return prepare_trace(job, pinned.refusals[0], must_vary=True)
        raise refused(*pinned.refusals) from None
    if not _repeats_the_model(job, capture):
        return prepare_trace(job, Refusal("torch.export's graph differs from the model", ""))
    capture.notes += unproven(capture, job.sizer.may_be_empty)
    return PreparedCapture(job, capture)


def prepare_program(job: Job) -> PreparedCapture:
    return PreparedCapture(job, adopt_program(job.model, job.sizer.axes, job.options.input_names))


def export_program(job: Job) -> torch.export.ExportedProgram | None:
    """What torch.export makes of a model that was walked. Use it while `capturing`."""
    try:
        return capture_module(job.model, job.call, job.sizer, job.options.input_names).program
    except (CaptureFailed, AxisPinned):
        return None
