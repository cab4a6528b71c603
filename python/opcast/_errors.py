"""What opcast reports: errors, refusals and notes. The native module builds these too."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# A message points at the first line of the stack that lies outside this folder.
PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True)
class Origin:
    """The place in the model that something came from. Unknown fields are empty."""

    op: str = ""
    name: str = ""
    module: str = ""
    module_class: str = ""
    file: str = ""
    line: int = 0
    code: str = ""

    def __str__(self) -> str:
        parts = [self.op] if self.op else []
        if self.module:
            parts.append(f"in module {self.module}")
        if self.file:
            parts.append(f"at {self.file}:{self.line}" + (f": {self.code}" if self.code else ""))
        elif self.code:  # a node of an ONNX file
            parts = [self.op, f"at {self.code}"]
        return " ".join(parts)


@dataclass(frozen=True)
class Note:
    """An assumption that an export rests on.

    `kind` is "precision", "overflow", "ambiguity", "capture", "state" or "opset".
    """

    kind: str
    message: str
    origin: Origin | None = None

    def __str__(self) -> str:
        place = str(self.origin or "")
        return f"{self.kind}: {self.message}" + (f" ({place})" if place else "")


@dataclass(frozen=True)
class Refusal:
    """One place that cannot be compiled as asked, and a way out."""

    reason: str
    advice: str = ""
    origin: Origin | None = None
    types: str = ""

    def __str__(self) -> str:
        lines = [self.reason, str(self.origin or ""), self.advice]
        return "\n  ".join(line for line in lines if line)


class Error(Exception):
    """The base of every error that opcast raises."""


class UsageError(Error, ValueError):
    """An argument makes no sense, or cannot be honoured."""


class FormatError(Error):
    """A file is missing, damaged or not a model."""


class WriteError(Error, OSError):
    """The output cannot be written."""


class InternalError(Error):
    """A bug in opcast."""


class UnsupportedError(Error):
    """The model cannot be compiled as asked. `refusals` lists every such place."""

    def __init__(self, message: str, refusals: Sequence[Refusal] = ()) -> None:
        super().__init__(message)
        self.refusals = list(refusals)


class RunError(Error):
    """onnxruntime, or PyTorch as the reference, is missing or could not run the model."""


class VerificationError(Error):
    """The ONNX model and PyTorch disagree. `report` has the details."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class ExportWarning(UserWarning):
    """A note, or an argument that had no effect."""


def refused(*refusals: Refusal) -> UnsupportedError:
    """The error that lists `refusals`."""
    return UnsupportedError("\n".join(map(str, refusals)), refusals)


def first_line(error: BaseException) -> str:
    """A one-line summary of another library's error."""
    lines = [line for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def printable(text: str) -> str:
    """Names come from files, and must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
