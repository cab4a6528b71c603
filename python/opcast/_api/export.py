"""`opcast.export`: a stand-in for torch.onnx.export."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from .. import _native
from .._capture import arguments, lower_live
from .._capture.batches import batch_namer
from .._capture.custom import Translations
from .._capture.functions import protos_of, with_functions, written_opset
from .._capture.live_source import LiveSource
from .._capture.model_state import capturing
from .._errors import UsageError
from .._options import CompileOptions, PrecisionOptions, WriteOptions
from .._run.calibration import Calibration, CalibrationData, precision_options
from .._run.program import Destination, Program, warn, warn_of_notes
from .artifacts import Artifacts

Model = (
    torch.nn.Module
    | torch.export.ExportedProgram
    | torch.jit.ScriptModule
    | torch.jit.ScriptFunction  # type: ignore[type-arg]
)


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise UsageError(
            "the model must be an nn.Module, ExportedProgram, ScriptModule or ScriptFunction, not "
            f"{type(model).__name__}; opcast.convert takes a saved archive"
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
    input_ranges: Mapping[str, tuple[int, int]] | None = None,
    strict: bool = False,
    state_io: bool = False,
    axis_ranges: Mapping[str, range] | None = None,
    precision: str | torch.dtype | None = None,
    keep_io_types: bool = False,
    keep_precision: str | Sequence[str] = (),
    quantize: str | None = None,
    block_size: int | None = None,
    calibration: CalibrationData | None = None,
    **retired: Any,
) -> Program:
    """Compiles `model` to ONNX, and saves it to the path or buffer `f` if that is given.

    The arguments mean what they do to `torch.onnx.export`, and these are added:

    Args:
        target: The runtime that must be able to load the result, or a profile file.
        int32: Narrows 64-bit integers to 32 bits.
        input_ranges: The lowest and highest value of integer inputs, by name, for `int32`.
        strict: Refuses where there would be a note.
        state_io: Makes each buffer that the model changes an input as well as an output.
        axis_ranges: The sizes that named axes can take, as in `{"height": range(64, 2049, 8)}`.
        precision: "float16", "bfloat16" or "float32", to compute in.
        keep_io_types: Leaves the inputs and outputs in the model's own types.
        keep_precision: Patterns of the modules to leave as they are, such as "*.norm*".
        quantize: "int8-weights", "int4-weights", "int8-dynamic" or "int8-static".
        block_size: How many weights share a scale.
        calibration: Real inputs: an iterable of arguments like `args`, or an .npz file.

    Raises:
        UnsupportedError: The model cannot be compiled as asked. It lists every such place.
        VerificationError: `verify` found a difference. Nothing is saved.
        UsageError: An argument makes no sense.
    """
    require_model(model)
    arguments.warn_of_retired(retired)
    if export_modules_as_functions:
        warn("`export_modules_as_functions` has no effect: modules are always inlined")
    mode = arguments.training_mode(training, model)
    if mode and isinstance(model, torch.export.ExportedProgram):
        warn("`training` has no effect on an ExportedProgram, which keeps its own mode")
    translations = Translations(custom_translation_table)
    functions = protos_of(translations.onnx_functions.values())
    samples = None if calibration is None else Calibration(calibration)
    options = CompileOptions(
        opset_version=written_opset(functions) if opset_version is None else opset_version,
        target=os.fspath(target),
        input_names=arguments.name_list(input_names, "input_names"),
        output_names=arguments.name_list(output_names, "output_names"),
        int32=bool(int32),
        input_ranges=dict(input_ranges or {}),
        strict=bool(strict),
        state_io=bool(state_io),
        fallthrough=arguments.falls_through(operator_export_type),
        optimize=bool(optimize),
        precision=precision_options(
            precision, keep_io_types, keep_precision, quantize, block_size, samples
        ),
        # Weights that can be replaced must not be folded into others.
        fold_weights=bool(
            do_constant_folding and export_params and not keep_initializers_as_inputs
        ),
    )
    _native.check_options(options)

    with Artifacts(artifacts_dir, verbose=bool(verbose), report=report, profile=profile) as log:
        with capturing(model, mode):
            call = arguments.example_call(model, args, kwargs, dynamo=dynamo)
            job = lower_live.make_job(
                model, call, options, dynamic_shapes, dynamic_axes, translations, axis_ranges
            )
            log.step("capturing")
            prepared = lower_live.prepare(job, dynamo=dynamo, inlines=bool(autograd_inlining))
        names = job.options.input_names
        source = LiveSource(model, job.call, names, mode, prepared.capture, job, bool(dynamo))
        if dump_exported_program:
            log.dump(source.exported_program)
        if samples:
            samples.name_inputs = batch_namer(model, job.call, names)
        log.step("compiling")
        compiled = prepared.compile(_native.compile)
        arguments.name_output_axes(compiled, dynamic_axes or {}, set(job.sizer.example))

        domains = {name.rpartition("::")[0] for name in translations.nodes.values()} | {""}
        if not options.fallthrough and (unused := set(custom_opsets or ()) - domains):
            warn(f"`custom_opsets` has no effect on {sorted(unused)}, which no op is mapped to")

        writing = WriteOptions(
            external_data=None if external_data is None else bool(external_data),
            export_params=bool(export_params),
            keep_initializers_as_inputs=bool(keep_initializers_as_inputs),
            custom_opsets=translations.versions | dict(custom_opsets or {}),
        )
        writing = with_functions(writing, functions, compiled.opset)
        program = log.program = Program(compiled, writing, source)
        warn_of_notes(program)
        if verify:
            from .._verify.live import verify_live

            def baseline(plain: PrecisionOptions) -> _native.Compiled:
                return prepared.compile(
                    lambda m, o, notes: _native.compile(m, replace(o, precision=plain), notes)
                )

            log.step("verifying")
            log.verification = verify_live(program, source, job.sizer, baseline)
        if f is not None:
            log.step("saving")
            program.save(f)
    return program
