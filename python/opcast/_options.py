"""The options that the native module reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PrecisionOptions:
    precision: str | None = None
    keep_io_types: bool = False
    keep_precision: Sequence[str] = ()
    quantize: str | None = None
    block_size: int | None = None
    # Runs the ONNX file at a path, and describes its outputs; see _run/calibration.py.
    calibration: Callable[[bytes], bytes] | None = None
    # Whether the graph is one of several, so that a pattern may be meant for another.
    is_part_of_model: bool = False


@dataclass(frozen=True)
class CompileOptions:
    opset_version: int | None = None
    target: str = "onnxruntime"
    inputs: Sequence[str] = ()
    method: str = "forward"
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    int32: bool = False
    input_ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    strict: bool = False
    state_io: bool = False
    fallthrough: bool = False
    optimize: bool = True
    fold_weights: bool = True
    custom_nodes: dict[str, str] = field(default_factory=dict)
    precision: PrecisionOptions = PrecisionOptions()


@dataclass(frozen=True)
class WriteOptions:
    external_data: bool | None = None
    data_suffix: str = ".data"
    export_params: bool = True
    keep_initializers_as_inputs: bool = False
    custom_opsets: dict[str, int] = field(default_factory=dict)
    extra_model_bytes: bytes = b""
    min_ir_version: int = 0


@dataclass(frozen=True)
class PartitionOptions:
    min_block_size: int
    torch_executed_ops: Sequence[str]
    torch_executed_modules: Sequence[str]
    require_full_compilation: bool
    provider_target: str
    fallback_target: str
