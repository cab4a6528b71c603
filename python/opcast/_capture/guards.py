"""Finds the sizes at which a captured graph no longer does what the model does.

Capture follows one side of every decision on a dynamic size. Most such decisions only pick between
equivalent kernels, so each is tested: the model and the graph run at a size that takes the other
side, and only a difference is reported.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, statically_known_true
from torch.utils._sympy.printers import PythonPrinter

from .._errors import Note, Refusal, refused
from .._inputs.axes import Sizer, by_name
from .._inputs.structure import Call
from .._run.compare import agree
from .branches import Branch
from .exporting import Capture
from .fx import origin_of
from .interpret import interpret
from .model_state import run_eagerly
from .source import only_validates

_TRIES_FOR_A_BRANCH = 3  # the model may reject a size for other reasons
_RUNS_FOR_PYTORCHS_GUARDS = 4
# A size is too costly to try if it is past this, and also several times the example's.
_CHEAP_SIZE = 1100

Changes = dict[str, int]


def _predicate(condition: Any) -> Callable[[dict[str, int]], bool]:
    """Compiled, since sympy's own substitution takes milliseconds."""
    code = compile(PythonPrinter().doprint(condition), "<guard>", "eval")
    scope = {**SYMPY_INTERP, "math": math, "torch": torch}

    def holds(values: dict[str, int]) -> bool:
        try:
            return bool(eval(code, scope, values))
        except (ArithmeticError, ValueError):
            return True

    return holds


def _only_concerns_layout(condition: Any) -> bool:
    """PyTorch asks whether sizes are 0 or 1, and how strides compare, for nearly every op."""
    if isinstance(condition, sympy.Ne):
        return bool(
            condition.rhs in (0, 1) or condition.lhs in (0, 1) or condition.rhs.free_symbols
        )
    return isinstance(condition, sympy.Or | sympy.And) and any(
        map(_only_concerns_layout, condition.args)
    )


class _Search:
    def __init__(self, model: torch.nn.Module, call: Call, sizer: Sizer, capture: Capture) -> None:
        self._model, self._call, self._sizer, self._capture = model, call, sizer, capture
        self.axes = by_name(capture.axes)
        self.verdicts: dict[tuple[Any, ...], bool | None] = {}
        self.base: Changes = {}
        self.symbols = {}
        groups: dict[Any, set[str]] = {}
        inputs = capture.user_inputs()
        for position, entry in capture.axes.items():
            for index, axis in entry.items():
                node = inputs[position].shape[index].node
                self.base[axis.name] = axis.root(int(node.hint))
                self.symbols[str(node._expr)] = axis
                groups.setdefault(node.expr, set()).add(axis.name)
        self._tied = [sorted(group) for group in groups.values()]

    def other_sides(self, branch: Branch) -> Iterator[Changes]:
        """Sizes at which the branch goes the other way, the nearest to the example first."""
        holds = _predicate(branch.condition)
        involved = {self.symbols[str(symbol)].name for symbol in branch.condition.free_symbols}
        involved |= {t for s in involved for t in self._sizer.sums.get(s, ()) if isinstance(t, str)}
        groups = [group for group in self._tied if involved & set(group)]
        groups += [[name] for name in sorted(involved) if branch.is_users and [name] not in groups]
        limits = [int(abs(n)) for n in branch.condition.atoms(sympy.Number) if n.is_finite]
        for group in groups:
            axis = self.axes.get(group[0])
            if axis is None or axis.name in self._sizer.sums:
                continue
            now = self.base[axis.name]
            sizes = {now + step for step in range(-8, 9)} | {1, 2, now // 2}
            sizes |= {now * factor for factor in (2, 3, 4, 16, 256)}
            sizes |= {(n + step) // axis.scale for n in limits for step in (-1, 0, 1, axis.scale)}
            lowest = max(axis.low, 0 if axis.name in self._sizer.may_be_empty else 1)
            for size in sorted(sizes, key=lambda size: (abs(size - now), size)):
                if size >= lowest and (axis.high is None or size <= axis.high):
                    changes = dict.fromkeys(group, size)
                    roots = self._sizer.completed(self.base | changes)
                    if not holds({s: a.size(roots[a.name]) for s, a in self.symbols.items()}):
                        yield changes

    def is_cheap(self, changes: Changes) -> bool:
        elements = max(tensor.numel() for tensor in self._sizer.tensors)
        growth = max(size / max(self.base[name], 1) for name, size in changes.items())
        return growth <= 4 or (max(changes.values()) <= _CHEAP_SIZE and elements * growth < 2e6)

    def graph_is_right(self, changes: Changes) -> bool | None:
        """None if the model itself rejects these sizes."""
        key = tuple(changes.items())
        if key not in self.verdicts:
            self.verdicts[key] = None
            inputs = self._sizer.inputs(self.base | changes)
            try:
                expected = run_eagerly(self._model, self._call, inputs)
                self.verdicts[key] = False
                self.verdicts[key] = agree(interpret(self._capture, inputs)[0], expected)
            except Exception:  # the verdict so far says which of the two failed
                pass
        return self.verdicts[key]


def _spelled(changes: Changes) -> str:
    return " and ".join(f"'{name}' is {size}" for name, size in changes.items())


def _slices_taken_as_full(capture: Capture) -> Iterator[Branch]:
    """`x[:2]` has a fixed size only because capture takes a dynamic size to be at least 2."""
    for node in capture.program.graph.find_nodes(
        op="call_function", target=torch.ops.aten.slice.Tensor
    ):
        axis = node.args[1] if len(node.args) > 1 else 0
        whole, part = node.args[0].meta["val"].shape[axis], node.meta["val"].shape[axis]
        if statically_known_true(part == 2) and isinstance(whole, torch.SymInt):
            yield Branch(
                sympy.Ge(whole.node.expr, 2), origin_of(node, capture.prefix), is_users=True
            )


def _suspects(capture: Capture, search: _Search) -> list[Branch]:
    suspects: dict[Any, Branch] = {}
    branches = [*capture.branches, *_slices_taken_as_full(capture)]
    for branch in sorted(branches, key=lambda branch: not branch.is_users):
        symbols = {str(symbol) for symbol in branch.condition.free_symbols}
        if branch.pins or not symbols or not symbols <= search.symbols.keys():
            continue
        if branch.is_users or not _only_concerns_layout(branch.condition):  # noqa: SIM102
            if branch.condition not in suspects and not only_validates(branch.origin):
                suspects[branch.condition] = branch
    return list(suspects.values())


def check_other_sizes(
    model: torch.nn.Module, call: Call, sizer: Sizer, capture: Capture
) -> list[Note]:
    """Refuses if the graph is wrong at a size of 2 or more that a named axis allows."""
    search = _Search(model, call, sizer, capture)
    notes, refusals, reported = [], [], list[Changes]()
    budget = _RUNS_FOR_PYTORCHS_GUARDS
    for branch in _suspects(capture, search):
        sides = list(search.other_sides(branch))
        cheap = [changes for changes in sides if search.is_cheap(changes)]
        if sides and not cheap and branch.is_users:
            message = f"the model takes another branch when {_spelled(sides[0])}, and the export "
            notes.append(Note("capture", message + "keeps the example's", branch.origin))
        # One size for each axis that can turn the branch.
        settled = set()
        for changes in cheap:
            names = tuple(changes)
            tries = [each for each in cheap if tuple(each) == names].index(changes)
            if names in settled or tries >= (_TRIES_FOR_A_BRANCH if branch.is_users else 1):
                continue
            if not branch.is_users and tuple(changes.items()) not in search.verdicts:
                budget -= 1
                if budget < 0:
                    break
            verdict = search.graph_is_right(changes)
            if verdict is not None:
                settled.add(names)
            if verdict is not False or (changes in reported and not branch.is_users):
                continue
            reported.append(changes)
            message = (
                f"the export differs from the model when {_spelled(changes)}: capture settled "
                "this line for other sizes"
            )
            if min(changes.values()) < 2 or not any(search.axes[n].is_named for n in names):
                notes.append(Note("capture", message, branch.origin))
            else:
                advice = (
                    "limit the axis with torch.export.Dim(name, min=..., max=...), or write the "
                    "branch with torch.cond"
                )
                refusals.append(Refusal(message, advice, branch.origin))
    if refusals:
        raise refused(*refusals)
    return notes
