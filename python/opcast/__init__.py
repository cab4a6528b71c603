"""Compiles PyTorch models to ONNX, at the opset and for the runtime that you ask for."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _native
from ._api.convert import convert
from ._api.load import load
from ._errors import (
    Error,
    ExportWarning,
    FormatError,
    InternalError,
    Note,
    Origin,
    Refusal,
    RunError,
    UnsupportedError,
    UsageError,
    VerificationError,
    WriteError,
)
from ._run.program import Program

if TYPE_CHECKING:
    from ._api.compile import compile
    from ._api.export import export
    from ._api.export_pretrained import ExportedFolder, export_pretrained
    from ._capture.custom import CustomNode
    from ._run.compiled_module import CompiledModule

__version__ = _native.version
__all__ = [
    "CompiledModule",
    "CustomNode",
    "Error",
    "ExportWarning",
    "ExportedFolder",
    "FormatError",
    "InternalError",
    "Note",
    "Origin",
    "Program",
    "Refusal",
    "RunError",
    "UnsupportedError",
    "UsageError",
    "VerificationError",
    "WriteError",
    "compile",
    "convert",
    "export",
    "export_pretrained",
    "load",
]

# These import torch, which `convert` must work without.
_NEEDS_TORCH = {
    "CompiledModule": "._run.compiled_module",
    "compile": "._api.compile",
    "CustomNode": "._capture.custom",
    "export": "._api.export",
    "export_pretrained": "._api.export_pretrained",
    "ExportedFolder": "._api.export_pretrained",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _NEEDS_TORCH:
            raise AttributeError(f"module 'opcast' has no attribute {name!r}")
        return getattr(importlib.import_module(_NEEDS_TORCH[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
