"""The versions of ONNX's operators, and the dtypes that each takes."""

from dataclasses import dataclass
from functools import cache

from onnx import defs

LOWEST_OPSET = 7

# ONNX's name for each element type, and PyTorch's.
DTYPES = {
    **{name: name for name in ("bool", "uint8", "int8", "int16", "int32", "int64")},
    **{name: name for name in ("uint16", "uint32", "uint64", "float16", "bfloat16")},
    "float": "float32",
    "double": "float64",
}

NIBBLES = ("int4", "uint4")  # probed only as weights

# The ops whose kernel is named by the dtype of their result, as `principal_dtype` has it.
TYPED_BY_RESULT = ("ConstantOfShape", "If", "Loop", "OneHot", "QuantizeLinear", "Where")


@dataclass(frozen=True, order=True)
class Kernel:
    """One definition of an operator, which holds from the opset `first` to `last`, on one dtype."""

    op: str
    first: int
    last: int
    dtype: str


@cache
def _history() -> dict[str, list[defs.OpSchema]]:
    history: dict[str, list[defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain:
            history.setdefault(schema.name, []).append(schema)
    return history


def kernels_of(op: str, lowest: int, highest: int) -> list[Kernel]:
    """All that the specification has between two opsets."""
    schemas, kernels = _history()[op], []
    ends = [*(schema.since_version - 1 for schema in schemas[1:]), highest]
    for schema, end in zip(schemas, ends, strict=True):
        first, last = max(schema.since_version, lowest), min(end, highest)
        types = (schema.outputs if op in TYPED_BY_RESULT else schema.inputs)[0].types
        if first <= last and not schema.deprecated:
            dtypes = [ours for name, ours in DTYPES.items() if f"tensor({name})" in types]
            if op == "DequantizeLinear":
                dtypes += [name for name in NIBBLES if f"tensor({name})" in types]
            kernels += [Kernel(op, first, last, dtype) for dtype in dtypes]
    return kernels
