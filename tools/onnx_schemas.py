"""The ONNX operator versions that opcast's IR can be written as."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from onnx import defs

ROOT = Path(__file__).resolve().parent.parent
LOWEST_OPSET = 7

# ONNX's name for each element type, and PyTorch's.
DTYPES = {
    **{name: name for name in ("bool", "uint8", "int8", "int16", "int32", "int64")},
    **{name: name for name in ("uint16", "uint32", "uint64", "float16", "bfloat16")},
    **{name: name for name in ("int4", "uint4")},
    "float": "float32",
    "double": "float64",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e5m2": "float8_e5m2",
}


@dataclass(frozen=True)
class Version:
    """One definition of an operator, and the opsets in which it is the current one."""

    schema: defs.OpSchema
    first: int
    last: int


@cache
def op_table() -> dict[str, str]:
    """The type rule and traits of each ONNX op that the IR has."""
    return dict(re.findall(r"OP\((\w+), Onnx, (.*)\)", (ROOT / "src/ir/ops.def").read_text()))


@cache
def versions() -> list[Version]:
    ops = op_table()
    schemas = [s for s in defs.get_all_schemas_with_history() if not s.domain and s.name in ops]
    schemas.sort(key=lambda s: (s.name, s.since_version))
    found = []
    for schema, following in zip(schemas, [*schemas[1:], None], strict=True):
        last = defs.onnx_opset_version()
        if following is not None and following.name == schema.name:
            last = following.since_version - 1
        if last >= LOWEST_OPSET and not schema.deprecated:
            found.append(Version(schema, max(schema.since_version, LOWEST_OPSET), last))
    return found


def dtypes_of(type_strings: list[str], wrapper: str = "{}") -> list[str]:
    """Those of `type_strings` that are a tensor inside `wrapper`, by PyTorch's names."""
    return [
        ours for name, ours in DTYPES.items() if wrapper.format(f"tensor({name})") in type_strings
    ]


def principal_parameter(schema: defs.OpSchema) -> defs.OpSchema.FormalParameter:
    """The input or output whose dtype names a kernel, as in src/targets/check.cpp."""
    if "kTypedByResult" in op_table()[schema.name]:
        return schema.outputs[0]
    return (schema.inputs or schema.outputs)[0]
