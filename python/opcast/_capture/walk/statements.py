"""Makes each statement of a function a part that can be walked again on its own.

Twenty `if`s in one function have a million paths together, and forty apart. So a function that
takes decisions is compiled again from its source, with each statement in a nested function that a
hook runs. The function has its own code back when the walk ends.
"""

from __future__ import annotations
import __future__

import ast
import gc
import inspect
import linecache
import math
import re
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

_HOOK = "the hook of opcast's walk"
_PART = "_opcast_statement"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEES_ITS_FRAME = frozenset(("locals", "eval", "exec", "currentframe", "_getframe"))
# Methods in C++ that take plain numbers only: of a shape, and the older ways to make a tensor.
_NEEDS_NUMBERS = re.compile(r"numel|new|[A-Za-z]*Tensor")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.While)
_MOVABLE = (ast.If, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.With, ast.Try, *_LOOPS)
# These bind a name other than by assignment, or belong to the function that they are in.
_IMMOVABLE = (
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Match),
    *(ast.Global, ast.Nonlocal, ast.Return, ast.Yield, ast.YieldFrom, ast.Await),
)


@dataclass(frozen=True)
class Part:
    """A statement, or an expression that may take a decision."""

    function: Callable[[], Any]
    decides: bool  # it has an `if` of its own
    own: tuple[str, ...]  # the local variables that it sets
    dead: tuple[str, ...]  # those of them that no other statement reads

    def cells(self) -> dict[str, Any]:
        """Those of its `own` variables, by name."""
        code, closure = self.function.__code__, self.function.__closure__ or ()
        pairs = zip(code.co_freevars, closure, strict=True)
        return {name: cell for name, cell in pairs if name in self.own}


def _inside(node: ast.AST) -> Iterator[ast.AST]:
    """The node and its descendants, without those of nested functions and their like."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from _inside(child)


def _leaves_a_loop(node: ast.AST) -> bool:
    children = node.orelse if isinstance(node, _LOOPS) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Break | ast.Continue) or any(map(_leaves_a_loop, children))


def _can_move(node: ast.AST) -> bool:
    return not _leaves_a_loop(node) and not any(
        isinstance(each, _IMMOVABLE) or (isinstance(each, ast.ExceptHandler) and each.name)
        for each in _inside(node)
    )


def _stored(node: ast.AST) -> set[str]:
    names = (each for each in _inside(node) if isinstance(each, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Load)}


def _placed(template: str, like: Any) -> Any:
    """The statement, at the first line of `like`."""
    (statement,) = ast.parse(template).body
    for node in ast.walk(statement):
        vars(node).update(
            lineno=like.lineno, end_lineno=like.lineno, col_offset=0, end_col_offset=0
        )
    return statement


def _redirect(node: ast.AST) -> None:
    if isinstance(node, ast.Call) and _NEEDS_NUMBERS.fullmatch(getattr(node.func, "attr", "")):
        node.args.insert(0, node.func)
        node.func = _placed(f"{_HOOK!r}.call", node).value


class _Splitter(ast.NodeTransformer):
    """Rewrites the body of one function."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function = function
        nodes = [each for statement in function.body for each in _inside(statement)]
        self._globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self._outer = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        # A variable that is left unbound is found out by its NameError, which a `try` may hide.
        self._may_unbind = not any(isinstance(node, ast.ExceptHandler) for node in nodes)
        augmented = [n.target for n in ast.walk(function) if isinstance(n, ast.AugAssign)]
        self._reads = [
            node
            for node in ast.walk(function)
            if isinstance(node, ast.Name)
            and (not isinstance(node.ctx, ast.Store) or node in augmented)
        ]
        self._stored = set[str]().union(*map(_stored, function.body))

    def split(self) -> None:
        function = self._function
        self.generic_visit(ast.Module(function.body, []))
        if self._stored:
            # This never runs. It keeps the names local, now that only nested functions set them.
            names = " = ".join(sorted(self._stored))
            function.body.append(_placed(f"if False: {names} = None", function))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef) and _can_split(node):
            _Splitter(node).split()
        if isinstance(node, _SCOPES):
            return node
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            first = [*self._function.args.posonlyargs, *self._function.args.args][0].arg
            node.args = _placed(f"__class__, {first}", node).value.elts
        if isinstance(node, _MOVABLE) and _can_move(node):
            return self._statement(node)
        self.generic_visit(node)
        _redirect(node)
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            node.elt = self._expression(node.elt)
        return self._expression(node) if isinstance(node, ast.IfExp) else node

    def _statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.AnnAssign):  # a variable that is nonlocal cannot be annotated
            if node.value is None:
                return [node]
            node = ast.copy_location(ast.Assign([node.target], node.value), node)
        stored, within = _stored(node), set(ast.walk(node))
        own = stored - self._globals - self._outer if self._may_unbind else set()
        dead = own - {name.id for name in self._reads if name not in within}
        part = _placed(f"def {_PART}(): pass", node)
        declared = {"global": self._globals, "nonlocal": stored - self._globals}
        part.body = [
            *(_placed(f"{k} {', '.join(sorted(v))}", node) for k, v in declared.items() if v),
            self.generic_visit(node),
        ]
        facts = isinstance(node, ast.If), tuple(sorted(own)), tuple(sorted(dead))
        return [part, _placed(f"{_HOOK!r}.run({_PART}, *{facts})", node)]

    def _expression(self, node: ast.expr) -> Any:
        if _stored(node) or not _can_move(node):
            return node
        decides = isinstance(node, ast.IfExp)
        call = _placed(f"{_HOOK!r}.run(lambda: 0, {decides}, (), ())", node).value
        call.args[0].body = node
        return call


def _can_split(function: ast.FunctionDef) -> bool:
    return not any(
        isinstance(node, ast.Yield | ast.YieldFrom)
        or getattr(node, "id", getattr(node, "attr", "")) in _SEES_ITS_FRAME
        for node in ast.walk(function)
    )


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _compiled(statements: list[ast.stmt], like: types.CodeType) -> types.CodeType | None:
    flags = like.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.Module(statements, []), like.co_filename, "exec", flags, dont_inherit=True)
    place = like.co_name, like.co_firstlineno
    return next((c for c in _codes_in(module) if (c.co_name, c.co_firstlineno) == place), None)


def _redirected_lambda(tree: ast.Module, code: types.CodeType) -> types.CodeType | None:
    def codes() -> list[types.CodeType]:
        flags = code.co_flags & __future__.annotations.compiler_flag
        return list(_codes_in(compile(tree, code.co_filename, "exec", flags, dont_inherit=True)))

    before = codes()
    if code not in before:
        return None
    for node in list(ast.walk(tree)):
        _redirect(node)
    return codes()[before.index(code)]


def _split(code: types.CodeType) -> types.CodeType | None:
    """None unless the source that is at hand compiles to exactly the code that is running."""
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    if code.co_name == "<lambda>":
        return _redirected_lambda(tree, code)
    for top in tree.body:
        for node in ast.walk(top):
            if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
                continue
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            if first_line != code.co_firstlineno or not _can_split(node):
                continue
            # A notebook compiles each statement alone, and a file is compiled whole.
            if code == _compiled([top], code) or code == _compiled(tree.body, code):
                _Splitter(node).split()
                return _compiled([top], code)
    return None


class Statements:
    """`enter` is given each part that the walk's own thread comes to."""

    def __init__(self) -> None:
        self.enter: Callable[[Part], Any] | None = None
        self._thread = threading.get_ident()
        self._tried: set[types.CodeType] = set()
        self._originals: list[tuple[types.FunctionType, types.CodeType]] = []

    def run(self, function: Callable[[], Any], *facts: Any) -> Any:
        if self.enter is None or threading.get_ident() != self._thread:
            return function()
        return self.enter(Part(function, *facts))

    @staticmethod
    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if type(owner) is torch.Size:
            return math.prod(owner)
        is_maker = isinstance(owner, torch.Tensor) or function is torch.Tensor
        is_maker |= type(function) is type(torch.LongTensor)
        if is_maker and len(args) == 1 and type(args[0]) in (list, tuple) and not kwargs:
            like = owner if isinstance(owner, torch.Tensor) else function(0)
            return torch.tensor(args[0], dtype=like.dtype, device=like.device)
        return function(*args, **kwargs)

    def redirect_calls(self, code: types.CodeType) -> bool:
        """Splitting also sends to `call` what would need a plain number."""
        return any(map(_NEEDS_NUMBERS.fullmatch, code.co_names)) and self.split([code])

    def _hooked(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return value.replace(co_consts=tuple(map(self._hooked, value.co_consts)))
        return self if isinstance(value, str) and value == _HOOK else value

    def split(self, codes: Iterable[types.CodeType]) -> bool:
        """Says whether any function is split that was not before."""
        replacements = {}
        for code in set(codes) - self._tried:
            self._tried.add(code)
            has_calls = any(map(_NEEDS_NUMBERS.fullmatch, code.co_names))
            if code.co_flags & _SUSPENDS or (code.co_name.startswith("<") and not has_calls):
                continue
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user saw the file's own on import
                try:
                    new = _split(code)
                except (SyntaxError, ValueError):
                    continue
            if new is not None and new.co_freevars == code.co_freevars:
                replacements[code] = self._hooked(new)
                self._tried.update(_codes_in(replacements[code]))
        for holder in gc.get_referrers(*replacements) if replacements else ():
            if type(holder) is types.FunctionType and holder.__code__ in replacements:
                self._originals.append((holder, holder.__code__))
                holder.__code__ = replacements[holder.__code__]
        return bool(replacements)

    def remove(self) -> None:
        self.enter = None
        for function, code in self._originals:
            function.__code__ = code
