"""Notes each decision on a dynamic size that torch.export took, and the ranges do not settle."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import sympy
import torch

from .._errors import Note
from . import internals
from .branches import Branch
from .exporting import Capture
from .fx import origin_of
from .source import only_validates


def _only_concerns_layout(condition: Any) -> bool:
    """PyTorch asks whether sizes are 0 or 1, and how strides compare, for nearly every op."""
    if isinstance(condition, sympy.Ne):
        return bool(
            condition.rhs in (0, 1) or condition.lhs in (0, 1) or condition.rhs.free_symbols
        )
    return isinstance(condition, sympy.Or | sympy.And) and any(
        map(_only_concerns_layout, condition.args)
    )


def _slices_taken_as_full(capture: Capture) -> Iterator[Branch]:
    """`x[:2]` has a fixed size only because capture takes a dynamic size to be at least 2."""
    for node in capture.program.graph.find_nodes(
        op="call_function", target=torch.ops.aten.slice.Tensor
    ):
        axis = node.args[1] if len(node.args) > 1 else 0
        whole, part = node.args[0].meta["val"].shape[axis], node.meta["val"].shape[axis]
        if isinstance(whole, torch.SymInt) and (part if type(part) is int else part.node.expr) == 2:
            origin = origin_of(node, capture.prefix)
            yield Branch(sympy.Ge(whole.node.expr, 2), origin, is_users=True)


def unproven(capture: Capture, may_be_empty: set[str]) -> list[Note]:
    inputs, spelling, ranges = capture.user_inputs(), {}, {}
    for position, entry in capture.axes.items():
        for index, axis in entry.items():
            symbol = sympy.Symbol(axis.name, integer=True)
            spelling[internals.symbol_of(inputs[position].shape[index])] = axis.size(symbol)
            ranges[symbol] = (max(axis.low, int(axis.name not in may_be_empty)), axis.high)
    notes: dict[Any, Note] = {}
    branches = [*capture.branches, *_slices_taken_as_full(capture)]
    for branch in sorted(branches, key=lambda branch: not branch.is_users):
        symbols = branch.condition.free_symbols
        if branch.pins or not symbols or not symbols <= spelling.keys():
            continue
        is_harmless = not branch.is_users and _only_concerns_layout(branch.condition)
        if is_harmless or only_validates(branch.origin):
            continue
        condition = branch.condition.xreplace(spelling)
        if not internals.always_holds(condition, ranges):
            message = f"the file is right only where {condition}; axis_ranges can promise that"
            notes.setdefault(condition, Note("capture", message, branch.origin))
    return list(notes.values())
