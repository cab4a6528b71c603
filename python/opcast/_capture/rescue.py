"""Replaces single calls of a captured graph by the graphs of Python functions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from .. import _native
from .._errors import Refusal
from .._lock import CAPTURE_LOCK
from .exporting import quiet_tracer
from .fx import Walker
from .internals import each_of, op_name


class ShapesAssumed(Exception):
    """The function's graph would hold only for some sizes."""


@contextlib.contextmanager
def _forbidding_pins(env: Any) -> Iterator[None]:
    """A size that is pinned here would become fixed in the whole captured program."""
    if env is None:
        yield
        return
    original = env._set_replacement

    def replace(symbol: Any, target: Any, *args: Any) -> Any:
        if target.is_number and symbol in env.backed_var_to_val and symbol not in env.replacements:
            raise ShapesAssumed(f"it fixes a dynamic size at {target}")
        return original(symbol, target, *args)

    was_frozen, env.frozen, env._set_replacement = env.frozen, False, replace
    count = len(env.guards)
    try:
        yield
        for guard in env.guards[count:]:
            if guard.expr.func.__name__ == "Equality" and guard.expr.rhs.is_number:
                raise ShapesAssumed(f"it holds only where {guard.expr}")
    finally:
        env.frozen = was_frozen
        del env._set_replacement


def trace_in_place_of(node: Node, function: Callable[..., Any], *, high_level: bool) -> GraphModule:
    """The graph of `function` on the node's arguments. It takes those that are nodes."""
    operands = node.all_input_nodes
    values = [operand.meta["val"] for operand in operands]

    def call(*traced: Any) -> Any:
        known = dict(zip(operands, traced, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
        return function(*args, **kwargs)

    mode = torch._guards.detect_fake_mode([*values, node.meta.get("val")])
    with CAPTURE_LOCK, quiet_tracer(), torch.inference_mode(False), torch.no_grad():
        with mode or contextlib.nullcontext(), enable_python_dispatcher():
            # Separate objects, since the tracer tells tensors apart by identity.
            values = [v.detach() if isinstance(v, torch.Tensor) else v for v in values]
            with _forbidding_pins(getattr(mode, "shape_env", None)):
                module: GraphModule = make_fx(call, pre_dispatch=high_level)(*values)
        return module


def _decompositions(op: Any) -> Iterator[Callable[..., Any]]:
    if op.name().startswith("aten::_foreach_"):
        yield each_of(op.overloadpacket.__name__.removeprefix("_foreach_"))
    if op._can_decompose():
        yield op.decompose
    if op in decomposition_table:
        yield decomposition_table[op]


def _decomposed(node: Node) -> GraphModule | None:
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    for function in _decompositions(node.target):
        with contextlib.suppress(Exception):  # then the refusal of the op itself stands
            module = trace_in_place_of(node, function, high_level=False)
            if all(inner.target is not node.target for inner in module.graph.nodes):
                return module
    return None


def decompose_refused(
    refusals: list[Refusal], walker: Walker, replacements: dict[Node, GraphModule]
) -> bool:
    """Adds PyTorch's decomposition of each refused call that has no rule. Says if there was one."""
    count = len(replacements)
    for refusal in refusals:
        node = walker.nodes.get(refusal.origin.name) if refusal.origin else None
        if node is None or node in replacements or _native.has_rule(op_name(node.target)):
            continue
        if (module := _decomposed(node)) is not None:
            replacements[node] = module
    return len(replacements) > count
