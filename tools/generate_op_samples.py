"""Writes data/torch/samples.jsonl: one typical call of each ATen op, which `opcast ops` compiles.

    python tools/generate_op_samples.py

The calls are those that PyTorch's operator database makes, and a few layers that it lacks. Only
their arguments' types are kept, with the other dtypes on which PyTorch runs the same call.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

OUTPUT = Path(__file__).parents[1] / "data" / "torch" / "samples.jsonl"
SAMPLES_PER_ENTRY = 12
DTYPES = [
    "float32",
    "int64",
    "float16",
    "bfloat16",
    "float64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
]


class Recorder(TorchDispatchMode):
    """Keeps the plainest call of each op. Under inference mode it sees composite ops whole."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[str, tuple[Any, Any, Any]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = (op, pytree.tree_map_only(torch.Tensor, torch.clone, args), kwargs or {})
        result = op(*args, **(kwargs or {}))
        name = op._schema.name
        if "_backward" in name or result is None:
            return result
        if name not in self.calls or oddity(call) < oddity(self.calls[name]):
            self.calls[name] = call
        return result


def oddity(call: tuple[Any, Any, Any]) -> tuple[bool, ...]:
    tensors = [leaf for leaf in pytree.tree_leaves(call[1:]) if isinstance(leaf, torch.Tensor)]
    return (
        any(tensor.layout != torch.strided or tensor.numel() == 0 for tensor in tensors),
        any(tensor.is_complex() for tensor in tensors),
        bool(tensors) and tensors[0].dtype != torch.float32,
        bool(tensors) and tensors[0].numel() < 2,
        bool(tensors) and tensors[0].dim() < 2,
    )


def database_calls() -> Iterator[tuple[Any, Any, Any]]:
    for entry in op_db:
        supported = entry.supported_dtypes("cpu")
        preferred = (torch.float32, torch.int64, torch.bool, torch.complex64)
        for dtype in [dtype for dtype in preferred if dtype in supported][:1]:
            for sample in itertools.islice(entry.sample_inputs("cpu", dtype), SAMPLES_PER_ENTRY):
                for function in (entry.op, *(alias.op for alias in entry.aliases)):
                    yield function, (sample.input, *sample.args), sample.kwargs


def layer_calls() -> Iterator[tuple[Any, Any, Any]]:
    nn = torch.nn
    for layer in (nn.LSTM(3, 4), nn.GRU(3, 4), nn.RNN(3, 4), nn.RNN(3, 4, nonlinearity="relu")):
        yield layer, (torch.randn(5, 2, 3),), {}
    for cell in (nn.LSTMCell(3, 4), nn.GRUCell(3, 4), nn.RNNCell(3, 4), nn.Dropout().eval()):
        yield cell, (torch.randn(2, 3),), {}
    for window in (torch.hann_window, torch.hamming_window, torch.blackman_window, torch.randperm):
        yield window, (8,), {}
    aten, image = torch.ops.aten, torch.randn(2, 4, 6, 6)
    yield aten.convolution, (image, torch.randn(3, 4, 3, 3), None, [1], [0], [1], False, [0], 1), {}
    yield aten._softmax, (image, 1, False), {}
    yield aten._log_softmax, (image, 1, False), {}
    yield aten._to_copy, (image,), {"dtype": torch.float16}
    yield aten._adaptive_avg_pool2d, (image, [3, 3]), {}
    yield aten.reflection_pad2d, (image, [1, 1, 1, 1]), {}
    yield aten.replication_pad2d, (image, [1, 1, 1, 1]), {}
    yield aten.col2im, (torch.randn(1, 4, 9), [4, 4], [2, 2], [1, 1], [0, 0], [1, 1]), {}
    yield aten.affine_grid_generator, (torch.randn(2, 2, 3), [2, 1, 4, 4], False), {}
    yield aten.type_as, (image, image.long()), {}
    for op in (aten.__and__, aten.__or__, aten.__xor__, aten.__lshift__, aten.__rshift__):
        yield op, (image.long(), image.long()), {}
    for op in (aten.reflection_pad1d, aten.replication_pad1d):
        yield op, (image[0], [1, 1]), {}
    for op in (aten.reflection_pad3d, aten.replication_pad3d):
        yield op, (image, [1] * 6), {}
    for op in (aten.bartlett_window, aten.kaiser_window, aten.fft_fftfreq, aten.fft_rfftfreq):
        yield op, (8,), {}
    for op in (aten.contiguous, aten.rand_like, aten.exponential, aten.cauchy, aten.log_normal):
        yield op, (image,), {}
    yield aten.fake_quantize_per_tensor_affine, (image, 0.1, 0, 0, 255), {}
    yield aten._weight_norm, (image, torch.rand(2, 1, 1, 1)), {}
    yield aten._upsample_bicubic2d_aa, (image, [3, 3], False), {}
    yield torch.onnx.ops.attention, (image, image, image), {}
    yield torch.onnx.ops.rotary_embedding, (image, *torch.rand(2, 2, 6, 3)), {}
    boxes = torch.rand(3, 5)
    yield torchvision.ops.ps_roi_align, (image, boxes, 2), {}
    yield torchvision.ops.nms, (boxes[:, 1:], boxes[:, 0], 0.5), {}
    for pool in (torchvision.ops.roi_align, torchvision.ops.roi_pool):
        yield pool, (image, boxes, 2), {}
    yield (
        torchvision.ops.deform_conv2d,
        (image, torch.randn(2, 2, 6, 6), torch.randn(3, 4, 1, 1)),
        {},
    )


def encoded(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return {"tensor": f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"}
    if isinstance(value, list | tuple):
        return [encoded(item) for item in value]
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, complex):
        return value.real
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, torch.device | torch.layout | torch.memory_format):
        return str(value).removeprefix("torch.")
    return value


def other_dtypes(op: Any, args: Any, kwargs: Any) -> list[str]:
    """Those that can replace the first tensor's dtype, wherever that occurs."""
    tensors = [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor)]
    works = []
    for name in DTYPES if tensors and not tensors[0].is_complex() else []:
        dtype = getattr(torch, name)

        def retyped(tensor: torch.Tensor, dtype: torch.dtype = dtype) -> torch.Tensor:
            return tensor.to(dtype if tensor.dtype == tensors[0].dtype else tensor.dtype, copy=True)

        with contextlib.suppress(Exception):
            new_args, new_kwargs = pytree.tree_map_only(torch.Tensor, retyped, (args, kwargs))
            if dtype != tensors[0].dtype:
                op(*new_args, **new_kwargs)
                works.append(name)
    return works


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    whole, parts = Recorder(), Recorder()
    for function, args, kwargs in itertools.chain(layer_calls(), database_calls()):
        for mode, recorder in ((torch.inference_mode, whole), (torch.no_grad, parts)):
            with contextlib.suppress(Exception), mode(), recorder:
                function(*args, **kwargs)
    lines = []
    for _, (op, args, kwargs) in sorted((parts.calls | whole.calls).items()):
        with torch.inference_mode():
            dtypes = other_dtypes(op, args, kwargs)
        named = {name: encoded(value) for name, value in kwargs.items()}
        line = {"op": op.name(), "args": encoded(args), "named": named, "dtypes": " ".join(dtypes)}
        with contextlib.suppress(TypeError):  # a storage or a generator
            lines.append(json.dumps(line, separators=(",", ":")).replace(", ", ",") + "\n")
    OUTPUT.write_text("".join(lines))


if __name__ == "__main__":
    main()
