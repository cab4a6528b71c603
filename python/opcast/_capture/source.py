"""Finds the user's own line in a stack."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.fx.proxy import TracerBase

from .._errors import PACKAGE_FOLDER, Origin
from .patching import wrapped

_LIBRARIES = (PACKAGE_FOLDER, os.path.dirname(torch.__file__) + os.sep, "<")
_STANDARD_LIBRARY = os.path.dirname(linecache.__file__) + os.sep
_RELAYS = ("warnings", "_py_warnings", "torch._tensor", "torch.overrides")
_FRAME = re.compile(r'File "([^\n]*)", line (\d+), in ')


@functools.cache
def is_users(file: str) -> bool:
    """Whether the file belongs to the model, rather than to PyTorch or opcast."""
    return not file.startswith(_LIBRARIES) or file.startswith(("<stdin", "<string", "<ipython"))


@functools.cache
def is_worth_naming(file: str) -> bool:
    """Whether a message may point there. A line of NumPy or of Python's own library is no help."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return is_users(file) and not is_standard and f"-packages{os.sep}numpy{os.sep}" not in file


def origin_at(file: str, line: int) -> Origin:
    return Origin(file=file, line=line, code=linecache.getline(file, line).strip())


def _innermost(frames: Iterable[tuple[str, int]]) -> Origin | None:
    own = [frame for frame in frames if is_worth_naming(frame[0])]
    return origin_at(*own[-1]) if own else None


@functools.lru_cache(maxsize=1024)
def origin_of_stack_text(text: str) -> Origin | None:
    return _innermost((file, int(line)) for file, line in _FRAME.findall(text))


def _model_stack_text(start: FrameType) -> str | None:
    """In the format of a traceback."""
    lines: list[str] = []
    for frame, line in traceback.walk_stack(start):
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if function == "_call_model":
            return "\n".join(reversed(lines)) or None
        if function == "forward" or is_users(file):
            code = linecache.getline(file, line).strip()
            lines.append(f'  File "{file}", line {line}, in {function}\n    {code}')
    return None


@contextlib.contextmanager
def whole_stacks() -> Iterator[None]:
    """torch.export is slow to record a stack, and keeps only the frames called `forward`."""
    thread = threading.get_ident()

    def with_own_stack(original: Any) -> Any:
        def create_node(tracer: Any, *args: Any, **kwargs: Any) -> Any:
            if not tracer.record_stack_traces or threading.get_ident() != thread:
                return original(tracer, *args, **kwargs)
            tracer.record_stack_traces = False
            try:
                node = original(tracer, *args, **kwargs)
            finally:
                tracer.record_stack_traces = True
            if not node.stack_trace and (text := _model_stack_text(sys._getframe(1))):
                node.stack_trace = text
            return node

        return create_node

    with wrapped(TracerBase, "create_node", with_own_stack):
        yield


def origin_of_error(error: BaseException) -> Origin | None:
    frames = traceback.walk_tb(error.__traceback__)
    return _innermost((frame.f_code.co_filename, line) for frame, line in frames)


def current_origin() -> Origin | None:
    """The user's line that is running, looking no further out than opcast's call to the model."""
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_name == "_call_model":
            break
        if is_worth_naming(frame.f_code.co_filename):
            return origin_at(frame.f_code.co_filename, line)
    return None


def converting_origin() -> Origin | None:
    """The running line that asks a tensor for a Python value, be it the user's or PyTorch's."""
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_name == "_call_model":
            break
        is_relay = frame.f_globals.get("__name__") in _RELAYS
        if not is_relay and not frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            return origin_at(frame.f_code.co_filename, line)
    return None


def only_validates(origin: Origin | None) -> bool:
    """Whether the line is an `assert`, or an `if` whose only effect is to raise or warn."""
    if origin is None:
        return False
    return any(first <= origin.line <= last for first, last in _validating_lines(origin.file))


def _validating_lines(file: str) -> list[tuple[int, int]]:
    return _parse_validating_lines("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=32)
def _parse_validating_lines(source: str) -> list[tuple[int, int]]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []
    tests = [
        (node.lineno, node.test.end_lineno or node.lineno)
        for node in nodes
        if isinstance(node, ast.Assert)
        or (isinstance(node, ast.If) and not node.orelse and _only_complains(node.body))
    ]
    return tests + [
        (node.lineno, node.end_lineno or node.lineno)
        for node in nodes
        if isinstance(node, ast.Expr) and _called_attribute(node) == "_assert"
    ]


def _called_attribute(statement: ast.stmt) -> str:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return getattr(call.func, "attr", "") if isinstance(call, ast.Call) else ""


def _only_complains(body: list[ast.stmt]) -> bool:
    warns = (_called_attribute(statement).startswith("warn") for statement in body)
    return isinstance(body[-1], ast.Raise) or all(warns)
