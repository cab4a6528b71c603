"""Finds the first ONNX node whose result PyTorch never computed.

Optimising fuses nodes and moves transposes, so nodes and PyTorch calls do not pair up. A tensor is
right if PyTorch had one like it anywhere, and wrong if PyTorch had only different ones in its
place. The search walks back from a wrong output and stops at tensors that are right.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._errors import Origin
from .._run import sessions
from .._run.compare import compare

_SAMPLE = 32  # elements that rule out most candidates
_PLAIN_TYPES = frozenset({1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13})  # those that NumPy has


@dataclass(frozen=True)
class Intermediate:
    """A value that PyTorch computed, in the order of the run."""

    origin: Origin | None
    value: Any  # an array
    dtype: str


@dataclass(frozen=True)
class Divergence:
    node: str
    op_type: str
    problem: str
    origin: Origin | None
    same_call: Sequence[str] = ()  # nodes before it that PyTorch has no values to check against

    def __str__(self) -> str:
        lines = [f"first node that diverges: {self.node} ({self.op_type}): {self.problem}"]
        lines += [f"  from {self.origin}"] if self.origin else []
        lines += [f"  or a node before it: {', '.join(self.same_call)}"] if self.same_call else []
        return "\n".join(lines)


def _origin_of(node: Any) -> Origin | None:
    try:
        fields = json.loads(node.doc_string)
        texts = {key: str(fields.get(key, "")) for key in ("op", "name", "module", "file")}
        return Origin(**texts, line=int(fields.get("line", 0)))
    except (ValueError, TypeError, AttributeError):
        return None


def _call_of(origin: Origin | None) -> str:
    """The calls that replace one call are named after it, with a dot. An ONNX node has a path."""
    name = origin.name if origin else ""
    return name if "/" in name else name.partition(".")[0]


def _operands(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _operands(inner)


def _all_tensors(model: str | bytes, feeds: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    onnx = sessions.require_module("onnx", "locating a difference")
    proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    graph = proto.graph
    types = {info.name: info.type.tensor_type.elem_type for info in graph.value_info}
    exposed = {port.name for port in graph.output}
    graph.output.extend(
        onnx.ValueInfoProto(name=name)
        for node in graph.node
        for name in node.output
        if name and name not in exposed and types.get(name, 1) in _PLAIN_TYPES
    )
    # A changed node may no longer give the shape that was recorded for it.
    del graph.value_info[:]
    with tempfile.TemporaryDirectory(prefix="opcast-") as folder:
        path = os.path.join(folder, "model.onnx")
        onnx.save(proto, path, save_as_external_data=True, location="model.onnx.data")
        session = sessions.open_session(path, optimize=False)
        names = [port.name for port in session.get_outputs()]
        return graph, dict(zip(names, sessions.run(session, feeds), strict=True))


class _Judge:
    def __init__(self, intermediates: Sequence[Intermediate]) -> None:
        self.intermediates = intermediates
        self._by_shape = defaultdict(list)
        self._by_call = defaultdict(list)
        for each in intermediates:
            self._by_shape[each.value.shape].append(each)
            self._by_call[_call_of(each.origin)].append(each)

    def match(self, tensor: Any) -> Intermediate | None:
        for each in self._by_shape[tensor.shape]:
            sample = compare(tensor.flat[:_SAMPLE], each.value.flat[:_SAMPLE], each.dtype)
            is_near = sample.max_relative_error < 0.5 or sample.max_absolute_error < 0.1
            if is_near and not compare(tensor, each.value, each.dtype).problem:
                return each
        return None

    def counterpart(self, tensor: Any, origin: Origin | None) -> Intermediate | None:
        """What PyTorch had in the place of a tensor that matches nothing."""
        own = self._by_call[_call_of(origin)] if _call_of(origin) else []
        candidates = [
            each
            for each in own or self._by_shape[tensor.shape]
            if each.value.shape == tensor.shape and each.value.dtype.kind == tensor.dtype.kind
        ]
        return min(
            candidates, key=lambda c: compare(tensor, c.value).max_absolute_error, default=None
        )


def _with_source(origin: Origin, intermediates: Sequence[Intermediate]) -> Origin:
    """A file keeps neither the folder nor the text of a source line, but the run saw both."""
    for seen in (each.origin for each in intermediates if each.origin):
        if (os.path.basename(seen.file), seen.line) == (origin.file, origin.line):
            return replace(origin, file=seen.file, code=seen.code)
    return origin


def find_divergence(
    model: str | bytes,
    feeds: Mapping[str, Any],
    wrong_outputs: Sequence[str],
    intermediates: Sequence[Intermediate],
) -> Divergence | None:
    graph, tensors = _all_tensors(model, feeds)
    judge, nodes = _Judge(intermediates), list(graph.node)
    origins = [_origin_of(node) for node in nodes]
    calls = [
        _call_of(origin) or node.doc_string for origin, node in zip(origins, nodes, strict=True)
    ]
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    # Only a tensor that leaves its call can have a counterpart.
    leaving = set(wrong_outputs) | {
        name
        for index, node in enumerate(nodes)
        for name in _operands(node)
        if name in producers and (calls[producers[name]] != calls[index] or not calls[index])
    }

    suspects, matches, pending = {}, {}, list(wrong_outputs)
    visited = set(pending)
    while pending:
        name = pending.pop()
        tensor = tensors.get(name)
        if name not in producers:
            continue
        if tensor is not None and hasattr(tensor, "shape"):
            if name not in wrong_outputs and (match := judge.match(tensor)):
                matches[name] = match
                continue
            counterpart = judge.counterpart(tensor, origins[producers[name]])
            if name in wrong_outputs or (name in leaving and counterpart):
                suspects[name] = counterpart
        fresh = set(_operands(nodes[producers[name]])) - visited
        visited |= fresh
        pending += sorted(fresh)
    if not suspects:
        return None

    name = min(suspects, key=producers.__getitem__)
    index, counterpart = producers[name], suspects[name]
    node, origin = nodes[index], origins[index]
    problem = "its result is not the model's"
    if origin is None:
        # A node from elsewhere stands where PyTorch went on from the node's operands.
        order = {id(each): position for position, each in enumerate(intermediates)}
        last = max((order[id(matches[n])] for n in node.input if n in matches), default=-1)
        alike = (e for e in intermediates[last + 1 :] if e.value.shape == tensors[name].shape)
        counterpart = next(alike, counterpart)
    if counterpart is not None:
        difference = compare(tensors[name], counterpart.value, counterpart.dtype)
        problem = f"{difference.problem}, by up to {difference.max_absolute_error:.3g}"
        if _call_of(counterpart.origin) and _call_of(origin) in ("", _call_of(counterpart.origin)):
            origin = counterpart.origin
    origin = origin and _with_source(origin, intermediates)
    unchecked = [
        f"{nodes[i].name} ({nodes[i].op_type})"
        for i in sorted({producers[n] for n in visited - matches.keys() if n in producers})
        if i < index and calls[i] == calls[index]
    ]
    return Divergence(node.name or name, node.op_type, problem, origin, unchecked)
