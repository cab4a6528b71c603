"""Runs ONNX models on onnxruntime, with NumPy arrays or PyTorch tensors."""

from __future__ import annotations

import ctypes
import importlib
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

from .._errors import Error, RunError, UsageError, first_line

_BFLOAT16 = 16  # TensorProto.BFLOAT16, which NumPy lacks
_PROBED_RELEASE = (1, 32)  # that of data/kernels/onnxruntime.txt
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def require_module(name: str, purpose: str) -> Any:
    if name == "onnxruntime":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which it reads as it starts
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise RunError(f"{purpose} needs the package '{name}': pip install {name}") from error


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_array(value: Any) -> Any:
    """Complex numbers become pairs in a last axis, and bfloat16 becomes float32."""
    numpy = require_module("numpy", "running a model")
    if is_tensor(value):
        if value.is_quantized:
            value = value.dequantize()
        is_foreign = str(value.dtype).startswith(("torch.bfloat16", "torch.float8"))
        value = (value.float() if is_foreign else value).numpy(force=True)
    array = numpy.asarray(value)
    return numpy.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _release(runtime: Any) -> tuple[int, ...]:
    return tuple(map(int, runtime.__version__.split(".")[:2]))


def _is_older(runtime: Any) -> bool:
    return _release(runtime) < _PROBED_RELEASE


def installed_target() -> str:
    """The target for the onnxruntime that would run a model here."""
    runtime = require_module("onnxruntime", "running a model")
    return "onnxruntime@{}.{}".format(*_release(runtime)) if _is_older(runtime) else "onnxruntime"


def open_session(model: str | bytes, *, optimize: bool = True, threads: int = 0) -> Any:
    runtime = require_module("onnxruntime", "running a model")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # failures come back as exceptions
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        advice = f"; the target {installed_target()} suits it" if _is_older(runtime) else ""
        message = f"onnxruntime cannot load the model: {first_line(error)}"
        raise RunError(message + advice) from error


def element_type(port: Any) -> str:
    """The dtype of a session's input or output, as NumPy and PyTorch spell it."""
    name: str = port.type.rpartition("(")[2].rstrip(")")
    return _NUMPY_NAMES.get(name, name)


def as_feed(port: Any, value: Any) -> Any:
    numpy, dtype = sys.modules["numpy"], element_type(port)
    if port.type.startswith("seq"):
        return [to_array(item) for item in value]
    array = to_array(value)
    if dtype == "bfloat16":
        bits = numpy.array(array.astype(numpy.float32).view(numpy.uint32) >> 16, numpy.uint16)
        make = sys.modules["onnxruntime"].OrtValue.ortvalue_from_numpy_with_onnx_type
        return make(bits, _BFLOAT16)
    # An export may have narrowed the type, and a Python number has none.
    is_narrowed = (array.dtype.name, dtype) in (("int64", "int32"), ("float64", "float32"))
    is_narrowed |= {array.dtype.name, dtype} == {"float16", "float32"}
    if is_narrowed or isinstance(value, int | float):
        converted = array.astype(dtype)
        if dtype.startswith("int") and not numpy.array_equal(converted, array):
            raise UsageError(f"the input '{port.name}' has values that do not fit {dtype}")
        return converted
    return array


def _from_ort_value(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    if value.element_type() != _BFLOAT16:
        return value.numpy()
    raw = ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape()))
    wide = numpy.frombuffer(raw, numpy.uint16).astype(numpy.uint32) << 16
    return wide.view(numpy.float32).reshape(value.shape())


def run(session: Any, inputs: Mapping[str, Any]) -> list[Any]:
    """All outputs, as arrays. An input that is None is left out."""
    runtime = require_module("onnxruntime", "running a model")
    ports = {p.name: p for p in (*session.get_inputs(), *session.get_overridable_initializers())}
    if unknown := inputs.keys() - ports.keys():
        raise UsageError(f"the model has no input '{min(unknown)}', only {', '.join(ports)}")
    feeds = {name: as_feed(ports[name], item) for name, item in inputs.items() if item is not None}
    try:
        if all(element_type(port) != "bfloat16" for port in session.get_outputs()):
            return list(session.run(None, feeds))
        wrap = runtime.OrtValue.ortvalue_from_numpy
        values = {
            name: feed if isinstance(feed, runtime.OrtValue) else wrap(feed.copy())
            for name, feed in feeds.items()
        }
        return [_from_ort_value(value) for value in session.run_with_ort_values(None, values)]
    except Error:
        raise
    except Exception as error:
        raise RunError(f"onnxruntime cannot run the model: {str(error).strip()}") from error
