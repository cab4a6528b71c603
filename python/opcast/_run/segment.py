"""Runs one ONNX segment of a bundle, with checked casts at its boundary.

Values are NumPy arrays or PyTorch tensors, whichever the step that made them gave.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import RunError
from .providers import CUDA, TENSORRT
from .sessions import is_tensor

Values = dict[str, Any]

# TensorProto's codes. A session's plain `run` cannot carry the last three, which NumPy lacks.
_ONNX_CODES = {
    **{"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7},
    **{"bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13},
    **{"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19},
}
NOT_IN_NUMPY = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def as_array(value: Any) -> Any:
    if value is None or isinstance(value, np.ndarray):
        return value
    if isinstance(value, list):
        return [as_array(item) for item in value]
    return value.numpy(force=True) if is_tensor(value) else np.asarray(value)


def cast(value: Any, dtype: str) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [cast(item, dtype) for item in value]
    if is_tensor(value) or dtype in NOT_IN_NUMPY:
        torch = sys.modules["torch"]
        return torch.as_tensor(value).to(getattr(torch, dtype))
    return value.astype(dtype)


class _Input:
    def __init__(self, port: Mapping[str, Any], name_in_file: str) -> None:
        self.name, self.name_in_file = port["name"], name_in_file
        self.dtype: str = port["file_dtype"]
        self._is_cast = self.dtype != port["dtype"]
        self._range = port.get("range")
        self._is_narrowed_float = self._is_cast and port["dtype"] == "float64"
        if self._is_cast and "int" in self.dtype and "int" in port["dtype"]:
            limits = np.iinfo(self.dtype)
            low, high = self._range or (limits.min, limits.max)
            self._range = (max(low, limits.min), min(high, limits.max))

    def narrowed(self, value: Any) -> Any:
        if self._range or self._is_narrowed_float:
            for item in value if isinstance(value, list) else [value]:
                if item is not None and 0 not in item.shape:
                    self._check(item)
        return cast(value, self.dtype) if self._is_cast else value

    def _check(self, value: Any) -> None:
        if self._range:
            low, high = int(value.min()), int(value.max())
            if low < self._range[0] or high > self._range[1]:
                raise RunError(
                    f"the tensor '{self.name}' holds {low if low < self._range[0] else high}, but "
                    f"its segment computes in {self.dtype}, which is safe only from "
                    f"{self._range[0]} to {self._range[1]}"
                )
            return
        size = abs(value)
        if ((size > float(np.finfo(self.dtype).max)) & (size != np.inf)).any():
            raise RunError(f"the tensor '{self.name}' holds a value too large for {self.dtype}")


class Segment:
    def __init__(self, step: Mapping[str, Any], session: Any) -> None:
        self.session = session
        self._file = step["file"]
        names = [port.name for port in session.get_inputs()]
        self._inputs = [_Input(*pair) for pair in zip(step["inputs"], names, strict=True)]
        self._output_names = [port.name for port in session.get_outputs()]
        self._outputs = [(p["name"], p["dtype"], p["file_dtype"]) for p in step["outputs"]]
        ports = [*step["inputs"], *step["outputs"]]
        self._needs_binding = any(port["file_dtype"] in NOT_IN_NUMPY for port in ports)
        is_plain = all("kind" not in port for port in ports)
        self._can_stay_on_gpu = is_plain and bool({CUDA, TENSORRT} & set(session.get_providers()))

    def __call__(self, values: Values, device: Any) -> None:
        on_gpu = self._can_stay_on_gpu and getattr(device, "type", "") == "cuda"
        is_bound = on_gpu or self._needs_binding
        feeds = {}
        for port in self._inputs:
            value = values[port.name]
            if value is not None:
                is_kept = is_bound or (is_tensor(value) and _is_foreign(value))
                value = port.narrowed(value if is_kept else as_array(value))
                feeds[port.name_in_file] = value if is_bound else as_array(value)
        try:
            if is_bound:
                results = self._run_bound(feeds, device if on_gpu else None)
            else:
                results = self.session.run(self._output_names, feeds)
        except Exception as error:
            raise RunError(f"onnxruntime failed in {self._file}: {str(error).strip()}") from error
        for (name, dtype, file_dtype), result in zip(self._outputs, results, strict=True):
            values[name] = result if dtype == file_dtype else cast(result, dtype)

    def _run_bound(self, feeds: Values, gpu: Any) -> list[Any]:
        """Tensors cross by pointer."""
        torch, binding = sys.modules["torch"], self.session.io_binding()
        kind, index = ("cuda", gpu.index or 0) if gpu else ("cpu", 0)
        held = {name: torch.as_tensor(v).to(gpu or "cpu").contiguous() for name, v in feeds.items()}
        for name, tensor in held.items():
            code = _ONNX_CODES[str(tensor.dtype).removeprefix("torch.")]
            # An empty tensor has no address, and onnxruntime wants one.
            storage = tensor if tensor.numel() else tensor.new_empty(1)
            binding.bind_input(name, kind, index, code, tuple(tensor.shape), storage.data_ptr())
        for name in self._output_names:
            binding.bind_output(name, kind, index)
        if gpu:
            torch.cuda.current_stream(gpu).synchronize()
        self.session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return [
            _borrowed(output, getattr(torch, file_dtype), gpu)
            for output, (_, _, file_dtype) in zip(binding.get_outputs(), self._outputs, strict=True)
        ]


def _is_foreign(tensor: Any) -> bool:
    return str(tensor.dtype).removeprefix("torch.") in NOT_IN_NUMPY


def _borrowed(output: Any, dtype: Any, gpu: Any) -> Any:
    torch, shape = sys.modules["torch"], output.shape()
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device=gpu)
    if gpu:
        return torch.from_dlpack(output).view(dtype)  # bools arrive as bytes
    raw = bytearray(ctypes.string_at(output.data_ptr(), math.prod(shape) * dtype.itemsize))
    return torch.frombuffer(raw, dtype=dtype).reshape(shape)
