"""Says what becomes of one node test at one opset."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter

import opcast

from .cases import Case, fault_of

# Returns the model at an opset, or raises Refused.
Mover = Callable[[bytes, int], bytes]


class Refused(Exception):
    pass


def by_opcast(model: bytes, opset: int, target: str = "onnxruntime") -> bytes:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", opcast.ExportWarning)
        source, result = Path(folder, "source.onnx"), Path(folder, "result.onnx")
        source.write_bytes(model)
        try:
            opcast.convert(source, result, opset_version=opset, target=target)
        except (opcast.UnsupportedError, opcast.UsageError) as error:
            raise Refused(str(error)) from error
        return result.read_bytes()


def by_version_converter(model: bytes, opset: int) -> bytes:
    try:
        moved: Any = onnx.version_converter.convert_version(onnx.load_from_string(model), opset)
    except Exception as error:
        raise Refused(str(error)) from error
    return bytes(moved.SerializeToString())


def judge(case: Case, opset: int, move: Mover) -> tuple[str, str]:
    """Returns "right", "refused" or "bad", and the cause. A crash counts as bad."""
    try:
        moved = move(case.model, opset)
        model = onnx.load_from_string(moved)
        onnx.checker.check_model(model, full_check=True)
    except Refused as refusal:
        return "refused", str(refusal)
    except Exception as error:
        return "bad", str(error)
    if [entry.version for entry in model.opset_import if not entry.domain] != [opset]:
        return "bad", "it is at another opset"
    fault = fault_of(moved, case)
    return "bad" if fault else "right", fault
