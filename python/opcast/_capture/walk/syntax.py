"""What the source around a running line says about it."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import linecache
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..source import is_users

_REPORTS = re.compile(
    r"print|warn|^_?log(_|$|ger|ging)|debug|^info|error|exception|assert|check|^write$"
    r"|record_function|range_push|set_description|set_postfix",
    re.IGNORECASE,
)
_MESSAGES = ("msg", "message")
_LOOKUPS = ("get", "setdefault", "pop", "add", "discard")
_catchers: dict[tuple[types.CodeType, int], list[ast.expr | None]] = {}


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> list[ast.stmt]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        return []


def _first_line(statement: ast.stmt) -> int:
    return int([*getattr(statement, "decorator_list", ()), statement][0].lineno)


def _around(frame: types.FrameType) -> list[ast.stmt]:
    """The statements that hold the running line, the outermost first."""
    statements = _parsed("".join(linecache.getlines(frame.f_code.co_filename)))
    return [s for s in statements if _first_line(s) <= frame.f_lineno <= (s.end_lineno or 0)]


def _expressions(statement: ast.stmt) -> Iterator[ast.AST]:
    """Without those of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from ast.walk(child)


def _value(node: ast.AST, frame: types.FrameType) -> Any:
    """Of a name, its attributes and literals. Raises LookupError for anything else."""
    if isinstance(node, ast.Name):
        scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
        return [scope[node.id] for scope in scopes if node.id in scope][0]
    if isinstance(node, ast.Attribute):
        with contextlib.suppress(AttributeError):
            return getattr(_value(node.value, frame), node.attr)
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Tuple):
        return tuple(_value(item, frame) for item in node.elts)
    if isinstance(node, ast.Set | ast.Dict):
        keys = node.elts if isinstance(node, ast.Set) else node.keys
        return dict.fromkeys(_value(key or ast.AST(), frame) for key in keys)
    raise LookupError


def users_frames() -> Iterator[types.FrameType]:
    """From the innermost out to the call of the model."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "_call_model":
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _only_raises(handler: ast.ExceptHandler) -> bool:
    exits = ast.Return | ast.Continue | ast.Break
    leaves = any(isinstance(node, exits) for node in ast.walk(handler))
    return isinstance(handler.body[-1], ast.Raise) and not leaves


def _find_catchers(frame: types.FrameType) -> list[ast.expr | None]:
    """The types that are caught at the running line. None is any."""
    code = frame.f_code
    lines = linecache.getlines(code.co_filename)
    if not lines:
        return [None] * any("EXC_MATCH" in each.opname for each in dis.get_instructions(code))
    earlier = lines[code.co_firstlineno - 1 : frame.f_lineno]
    if not any(text.lstrip().startswith("try") or "suppress(" in text for text in earlier):
        return []
    kinds: list[ast.expr | None] = []
    for node in _around(frame):
        if isinstance(node, ast.Try) and frame.f_lineno <= (node.body[-1].end_lineno or 0):
            kinds += [handler.type for handler in node.handlers if not _only_raises(handler)]
        for item in node.items if isinstance(node, ast.With) else ():
            call = item.context_expr
            if isinstance(call, ast.Call) and _callee(call) == "suppress":
                kinds += call.args
    return kinds


def is_caught(error: type[BaseException]) -> bool:
    """Whether the model would handle this error, were it raised now."""
    for frame in users_frames():
        key = frame.f_code, frame.f_lasti
        if key not in _catchers:
            _catchers[key] = _find_catchers(frame)
        for kind in _catchers[key]:
            try:
                if kind is None or issubclass(error, _value(kind, frame)):
                    return True
            except (LookupError, TypeError):
                return True
    return False


def forget() -> None:
    _catchers.clear()


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _reports(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Raise | ast.Assert):
        return True
    calls = (node for node in _expressions(statement) if isinstance(node, ast.Call))
    is_effect = isinstance(statement, ast.Expr | ast.With)
    return is_effect and any(_REPORTS.search(_callee(call)) for call in calls)


def _only_feeds_reports(statement: ast.stmt, function: ast.stmt) -> bool:
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return False
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    if not isinstance(target, ast.Name):
        return False
    readers = [
        other
        for other in ast.walk(function)
        if isinstance(other, ast.stmt)
        for node in _expressions(other)
        if isinstance(node, ast.Name) and node.id == target.id and isinstance(node.ctx, ast.Load)
    ]
    return target.id in _MESSAGES or all(map(_reports, readers))


def _is_in_a_report(frame: types.FrameType) -> bool:
    if re.match(r"\s*(print\(|raise |assert )", _line(frame)):  # which saves parsing the file
        return True
    around = _around(frame)
    if not around:
        return any(_REPORTS.search(name) for name in frame.f_code.co_names)
    functions = [node for node in around if isinstance(node, ast.FunctionDef)] or around
    return _reports(around[-1]) or _only_feeds_reports(around[-1], functions[-1])


def is_reporting(frame: types.FrameType) -> bool:
    """Whether the text that this frame is making goes into a message, and decides nothing."""
    return not is_users(frame.f_code.co_filename) or any(map(_is_in_a_report, users_frames()))


def is_formatting_a_report(frame: types.FrameType) -> bool:
    """Likewise, for a frame that is in the middle of `text % values`."""
    now = next(i for i in dis.get_instructions(frame.f_code) if i.offset >= frame.f_lasti)
    return (now.opname == "BINARY_MODULO" or now.argrepr == "%") and is_reporting(frame)


def _line(frame: types.FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def _leaves(key: Any) -> list[Any]:
    return [leaf for item in key for leaf in _leaves(item)] if isinstance(key, tuple) else [key]


def _numbers(key: Any) -> list[float]:
    """None of a key that is dynamic in part."""
    leaves = [leaf for leaf in _leaves(key) if isinstance(leaf, int | float)]
    return leaves if all(type(leaf) in (bool, int, float) for leaf in leaves) else []


def _running_nodes(frame: types.FrameType) -> list[ast.expr]:
    """The expression that is being computed, or before Python 3.11 all those on its line."""
    nodes = [n for each in _around(frame) for n in _expressions(each) if isinstance(n, ast.expr)]
    if sys.version_info >= (3, 11):
        _, line, _, column = list(frame.f_code.co_positions())[frame.f_lasti // 2]
        return [node for node in nodes if (node.end_lineno, node.end_col_offset) == (line, column)]
    return [node for node in nodes if node.lineno <= frame.f_lineno <= (node.end_lineno or 0)]


def keys_in_use(frame: types.FrameType) -> set[float] | None:
    """The plain numbers among the keys of the dicts and sets in which the running line looks.

    None if the line may hash a number for some other table.
    """
    found = []
    for node in _running_nodes(frame):
        if isinstance(node, ast.Subscript):
            table = node.value
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            table = node.comparators[0]
        elif isinstance(node, ast.Call) and _callee(node) in _LOOKUPS:
            table = getattr(node.func, "value", node)
        else:
            continue
        try:
            found += [t for t in [_value(table, frame)] if isinstance(t, dict | set | frozenset)]
        except LookupError:
            return None
    return {n for table in found for key in table for n in _numbers(key)} if found else None
