"""`opcast.export`: a stand-in for torch.onnx.export."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from . import _arguments, _axes, _functions, _lower_live, _native
from ._artifacts import Artifacts
from ._capture import Capture, adopt_program
from ._custom import Translations
from ._errors import UsageError
from ._live_source import LiveSource
from ._model_state import capturing
from ._options import CompileOptions, WriteOptions
from ._program import Destination, Program, warn, warn_of_notes
from ._structure import Call

Model = (
    torch.nn.Module
    | torch.export.ExportedProgram
    | torch.jit.ScriptModule
    | torch.jit.ScriptFunction  # type: ignore[type-arg]
)


def export(
    model: Model,
    args: Any = (),
    f: Destination | None = None,
    export_params: bool = True,
    verbose: bool | None = None,
    training: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    operator_export_type: Any = None,
    opset_version: int | None = None,
    do_constant_folding: bool = True,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    keep_initializers_as_inputs: bool | None = None,
    custom_opsets: Mapping[str, int] | None = None,
    export_modules_as_functions: Any = False,
    autograd_inlining: bool = True,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamo: bool = True,
    external_data: bool | None = None,
    dynamic_shapes: Any = None,
    custom_translation_table: Mapping[Any, Any] | None = None,
    report: bool = False,
    optimize: bool = True,
    verify: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    target: str | os.PathLike[str] = "onnxruntime",
    int32: bool = False,
    strict: bool = False,
    state_io: bool = False,
    **retired: Any,
) -> Program:
    """Compiles `model` to ONNX, and saves it to the path or buffer `f` if that is given.

    The arguments mean what they do to `torch.onnx.export`, and these are added:

    Args:
        target: The runtime that must be able to load the result, or a profile file.
        int32: Narrows 64-bit integers to 32 bits.
        strict: Refuses where there would be a note.
        state_io: Makes each buffer that the model changes an input as well as an output.

    Raises:
        UnsupportedError: The model cannot be compiled as asked. It lists every such place.
        VerificationError: `verify` found a difference. Nothing is saved.
        UsageError: An argument makes no sense.
    """
    if not isinstance(model, Model):
        raise UsageError(
            "the model must be an nn.Module, ExportedProgram, ScriptModule or ScriptFunction, not "
            f"{type(model).__name__}; opcast.convert takes a saved archive"
        )
    _arguments.warn_of_retired(retired)
    if export_modules_as_functions:
        warn("`export_modules_as_functions` has no effect: modules are always inlined")
    if not autograd_inlining:
        warn("`autograd_inlining=False` has no effect: autograd functions are always inlined")
    mode = _arguments.training_mode(training, model)
    translations = Translations(custom_translation_table)
    functions = _functions.protos_of(translations.onnx_functions.values())
    options = CompileOptions(
        opset_version=_functions.written_opset(functions)
        if opset_version is None
        else opset_version,
        target=os.fspath(target),
        input_names=_arguments.name_list(input_names, "input_names"),
        output_names=_arguments.name_list(output_names, "output_names"),
        int32=bool(int32),
        strict=bool(strict),
        state_io=bool(state_io),
        fallthrough=_arguments.falls_through(operator_export_type),
        optimize=bool(optimize),
        # Weights that can be replaced must not be folded into others.
        fold_weights=bool(
            do_constant_folding and export_params and not keep_initializers_as_inputs
        ),
    )
    _native.check_options(options)

    with Artifacts(artifacts_dir, verbose=bool(verbose), report=report, profile=profile) as log:
        with capturing(model, mode):
            call = _arguments.example_call(model, args, kwargs)
            job = _prepare(model, call, options, dynamic_shapes, dynamic_axes, translations)
            log.step("capturing")
            compile_captured, capture = _capture(job, dynamo, mode)
        if dump_exported_program:
            log.dump(capture)
        log.step("compiling")
        compiled = compile_captured()
        _arguments.name_output_axes(compiled, dynamic_axes or {}, set(job.sizer.example))

        domains = {name.rpartition("::")[0] for name in translations.nodes.values()} | {""}
        if not options.fallthrough and (unused := set(custom_opsets or ()) - domains):
            warn(f"`custom_opsets` has no effect on {sorted(unused)}, which no op is mapped to")

        writing = WriteOptions(
            external_data=None if external_data is None else bool(external_data),
            export_params=bool(export_params),
            keep_initializers_as_inputs=bool(keep_initializers_as_inputs),
            custom_opsets=translations.versions | dict(custom_opsets or {}),
        )
        writing = _functions.with_functions(writing, functions, compiled.opset)
        source = LiveSource(model, job.call, job.options.input_names, mode, capture)
        program = log.program = Program(compiled, writing, source)
        warn_of_notes(program)
        if verify:
            from ._verify_live import verify_live

            log.step("verifying")
            log.verification = verify_live(program, source, job.sizer)
        if f is not None:
            log.step("saving")
            program.save(f)
    return program


def _prepare(
    model: Any,
    call: Call,
    options: CompileOptions,
    dynamic_shapes: Any,
    dynamic_axes: Mapping[str, Any] | None,
    translations: Translations,
) -> _lower_live.Job:
    if not isinstance(model, torch.export.ExportedProgram):
        call = _arguments.with_shaped_caches(model, call)

    def names() -> list[str]:
        return _arguments.input_names_for(call, options.input_names)

    axes = _axes.from_dynamic_axes(dynamic_axes or {}, call, names())
    if isinstance(dynamic_shapes, torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, *call.arguments(call.tensors()))
    if dynamic_shapes is not None:
        if axes:
            warn("the inputs in `dynamic_axes` have no effect, since `dynamic_shapes` is given")
        axes = _axes.from_dynamic_shapes(dynamic_shapes, call, names)
    _axes.add_cache_axes(axes, call)
    # A program or a script may have inputs that the example does not show.
    is_eager = isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)
    surplus = list(options.input_names[len(names()) :])
    if surplus and is_eager:
        warn(f"`input_names` has more names than there are inputs, so {surplus} are unused")
    options = replace(options, input_names=names() + ([] if is_eager else surplus))
    return _lower_live.Job(model, call, _axes.Sizer(axes, call), options, translations)


def _capture(
    job: _lower_live.Job, dynamo: bool, training: bool | None
) -> tuple[Callable[[], _native.Compiled], Capture | None]:
    """Does all that needs the model, and returns the rest, which can run beside other exports."""
    if isinstance(job.model, torch.export.ExportedProgram):
        if not dynamo:
            warn("`dynamo=False` has no effect on an ExportedProgram, which is captured already")
        if training:
            warn("`training` has no effect on an ExportedProgram, which keeps its own mode")
        capture = adopt_program(job.model, job.sizer.axes, job.options.input_names)
        return lambda: _lower_live.compile_capture(job, capture), capture
    if isinstance(job.model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _lower_live.prepare_script_module(job), None
    if not dynamo:
        return _lower_live.prepare_trace(job), None
    return _lower_live.prepare_module(job)
