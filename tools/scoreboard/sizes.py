"""Counts the nodes that each ATen call became. The sweep of architectures uses this too."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import onnx


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def largest_calls(model: onnx.ModelProto) -> dict[str, int]:
    """For each ATen op, the most nodes that one call of it became, with those in subgraphs."""
    calls: Counter[tuple[str, str]] = Counter()
    for node in all_nodes(model.graph):
        if node.doc_string:
            origin = json.loads(node.doc_string)
            calls[origin.get("op", ""), origin.get("name", "")] += 1
    return {op: count for (op, _), count in reversed(calls.most_common())}


def print_largest(files: Iterable[tuple[str, Mapping[str, int]]], rows: int) -> None:
    """A table of the ops with the largest calls. Each file is a label and its `largest_calls`."""
    by_op: dict[str, list[tuple[int, str]]] = {}
    for label, calls in files:
        for op, count in calls.items():
            by_op.setdefault(op, []).append((count, label))
    print("| ATen op | most nodes | in | median over files | files |\n|---|---|---|---|---|")
    for op, found in sorted(by_op.items(), key=lambda item: max(item[1]), reverse=True)[:rows]:
        (most, label), (median, _) = max(found), sorted(found)[len(found) // 2]
        print(f"| {op} | {most} | {label} | {median} | {len(found)} |")
    print()
