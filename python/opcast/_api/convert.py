"""`opcast.convert`: from an ONNX file or a saved archive to ONNX, without PyTorch."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .. import _native
from .._options import CompileOptions, WriteOptions
from .._run.calibration import Calibration, CalibrationData, precision_options
from .._run.program import Destination, Program, warn_of_notes


def convert(
    model: str | os.PathLike[str],
    f: Destination | None = None,
    *,
    opset_version: int | None = None,
    target: str | os.PathLike[str] = "onnxruntime",
    inputs: Sequence[str] = (),
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    int32: bool = False,
    strict: bool = False,
    state_io: bool = False,
    fallthrough: bool = False,
    optimize: bool = True,
    external_data: bool | None = None,
    method: str = "forward",
    model_name: str = "",
    precision: str | None = None,
    keep_io_types: bool = False,
    keep_precision: str | Sequence[str] = (),
    quantize: str | None = None,
    block_size: int | None = None,
    calibration: CalibrationData | None = None,
) -> Program:
    """Compiles an ONNX, `torch.export.save` or `torch.jit.save` file, and saves it to `f` if given.

    `inputs` holds one spec for each input, such as "image:float32[batch,3,224,224]". `method`
    picks a method of a TorchScript module, and `model_name` one of several models in a `.pt2`.
    The other arguments are the command's options of the same names.
    """
    samples = None if calibration is None else Calibration(calibration)
    options = CompileOptions(
        opset_version=opset_version,
        target=os.fspath(target),
        inputs=[inputs] if isinstance(inputs, str) else inputs or (),
        method=method,
        input_names=input_names or (),
        output_names=output_names or (),
        int32=int32,
        strict=strict,
        state_io=state_io,
        fallthrough=fallthrough,
        optimize=optimize,
        precision=precision_options(
            precision, keep_io_types, keep_precision, quantize, block_size, samples
        ),
    )
    _native.check_options(options)
    compiled = _native.compile(_native.open_model(os.fsencode(model), model_name), options, [])
    program = Program(compiled, WriteOptions(external_data=external_data), file=model)
    if f is not None:
        program.save(f)
    warn_of_notes(program)
    return program
