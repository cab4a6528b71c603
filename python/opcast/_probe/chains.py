"""Chains of nodes that are right alone, which a toolchain's own optimiser may merge wrongly.

Every pair of links is tried, and then longer chains at random. One that fails is cut down to the
links that matter, and becomes a condition for its last node.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .graphs import Graph, Shape
from .judge import Judge

# Given the graph so far and the shape of the first operand, the other operands and the attributes.
Rest = Callable[[Graph, Shape], tuple[list[str], dict[str, Any]]]

_SHAPES = ((2, 4, 6), (2, 4, 6, 6))
_LONGEST = 4


@dataclass(frozen=True)
class Link:
    """`terms` tell this use of the op from its others."""

    op: str
    terms: str
    rest: Rest


def _plain(op: str, **attributes: Any) -> Link:
    return Link(op, "", lambda graph, shape: ([], attributes))


def _with_constant(op: str, terms: str, shape_of: Callable[[Shape], Shape]) -> Link:
    def rest(graph: Graph, shape: Shape) -> tuple[list[str], dict[str, Any]]:
        return [graph.constant(graph.values(shape_of(shape), 0.5, 2))], {}

    return Link(op, f"input1.constant=1 {terms}", rest)


def _with_ints(op: str, terms: str, *lists: Callable[[Shape], Any], **attributes: Any) -> Link:
    return Link(op, terms, lambda g, s: ([g.constant(f(s), np.int64) for f in lists], attributes))


def _per_channel(op: str, count: int) -> Link:
    return Link(
        op, "", lambda g, s: ([g.constant(g.values(s[1:2], 0.5, 2)) for _ in range(count)], {})
    )


def _convolution(op: str, terms: str, size: int, groups: int, stride: int = 1) -> Link:
    def rest(graph: Graph, shape: Shape) -> tuple[list[str], dict[str, Any]]:
        axes, channels = len(shape) - 2, shape[1]
        group = groups or channels
        weight = graph.values((channels, channels // group, *[size] * axes), -0.5, 0.5)
        window = {"kernel_shape": [size] * axes, "strides": [stride] * axes}
        operands = [graph.constant(weight), graph.constant(graph.values((channels,)))]
        return operands, {**window, "pads": [size // 2] * 2 * axes, "group": group}

    return Link(op, terms, rest)


def _pool(op: str) -> Link:
    return Link(op, "", lambda graph, shape: ([], {"kernel_shape": [2] * (len(shape) - 2)}))


def _pads(shape: Shape) -> list[int]:
    return [*[0] * (len(shape) - 1), 1, *[0] * len(shape)]


_LINKS = [
    *map(_plain, ("Relu", "Sigmoid", "Neg", "GlobalAveragePool")),
    _plain("HardSigmoid", alpha=1 / 6, beta=0.5),
    _plain("Softmax", axis=-1),
    Link("Clip", "", lambda g, s: ([g.constant(bound, np.float32) for bound in (-1, 0.5)], {})),
    *(_with_constant(op, "input1.size=1", lambda s: ()) for op in ("Add", "Mul")),
    *(
        _with_constant(op, "input1.size>1", lambda s: (s[1], *[1] * (len(s) - 2)))
        for op in ("Add", "Sub", "Mul", "Div")
    ),
    *(_with_constant(op, "input1.size>1", lambda s: s[-1:]) for op in ("Add", "Mul")),
    *(
        Link(op, "input1.constant=0", lambda g, s: ([g.input(g.values(s))], {}))
        for op in ("Add", "Mul")
    ),
    _with_constant("MatMul", "", lambda s: (s[-1], 4)),
    _convolution("Conv", "group=1", 3, 1),
    _convolution("Conv", "group>1", 3, 0),
    _convolution("ConvTranspose", "group=1", 2, 1, 2),
    _convolution("ConvTranspose", "group>1", 2, 2, 2),
    *map(_pool, ("MaxPool", "AveragePool")),
    _per_channel("BatchNormalization", 4),
    _per_channel("InstanceNormalization", 2),
    Link("LayerNormalization", "", lambda g, s: ([g.constant(g.values(s[-1:]))], {})),
    _with_ints("Pad", "", _pads),
    _with_ints("ReduceSum", "keepdims=1", lambda s: [0]),
    _with_ints("ReduceMean", "keepdims=1", lambda s: [len(s) - 1]),
    _with_ints("ReduceMax", "keepdims=0", lambda s: [1], keepdims=0),
    _with_ints("Reshape", "", lambda s: [0, 2, -1]),
    _with_ints("Unsqueeze", "", lambda s: [1]),
    _with_ints("Slice", "", lambda s: [1], lambda s: [5], lambda s: [-1]),
    _with_ints("Gather", "", lambda s: [1, 0], axis=1),
    Link("Transpose", "", lambda g, s: ([], {"perm": [0, *range(2, len(s)), 1]})),
]


@dataclass(frozen=True)
class Chain:
    links: tuple[Link, ...]
    shape: Shape
    dynamic: bool

    def condition(self) -> str:
        """For the last node, which sees the others through its first operand."""
        terms = []
        for depth, link in enumerate(reversed(self.links)):
            own = [f"op={link.op}"] * (depth > 0) + link.terms.split()
            terms += ["input0." * depth + term for term in own]
        return " ".join(terms)


class Chains:
    """`is_usable` says whether the toolchain has an op at all."""

    def __init__(self, judge: Judge, opset: int, is_usable: Callable[[str], bool]) -> None:
        self._judge, self._opset = judge, opset
        self._links = [link for link in _LINKS if is_usable(link.op)]
        self._shapes: dict[tuple[Link, Shape], Shape | None] = {}
        self._failing: dict[Chain, bool] = {}

    def candidates(self, longer: int, *, dynamic: bool) -> list[Chain]:
        """Pairs at both ranks, one with dynamic sizes if the toolchain has them; then others."""
        pairs = itertools.product(self._links, repeat=2)
        chains = [Chain(pair, s, dynamic and len(s) == 3) for pair in pairs for s in _SHAPES]
        draw = random.Random(0)
        for _ in range(longer if self._links else 0):
            links = tuple(draw.choices(self._links, k=draw.randint(3, _LONGEST + 2)))
            chains.append(Chain(links, draw.choice(_SHAPES), dynamic and draw.random() < 0.5))
        return chains

    def faults(self, chain: Chain) -> Iterator[tuple[str, str]]:
        """The op and the condition of the shortest part of `chain` that fails, if it does."""
        if not self._fails(chain):
            return
        part = next(filter(self._fails, self._parts(chain)))
        if len(part.links) > _LONGEST:
            return
        static = Chain(part.links, part.shape, False)
        terms = [part.condition()] + ["input0.dynamic=1"] * (not self._fails(static))
        if len(part.links) == 1:
            terms.append(f"input0.rank={len(part.shape)}")
        yield part.links[-1].op, " ".join(" ".join(terms).split())

    def _parts(self, chain: Chain) -> Iterator[Chain]:
        shapes = self._shapes_along(chain) or []
        for length in range(1, len(chain.links) + 1):
            for start in range(len(chain.links) - length + 1):
                yield Chain(chain.links[start : start + length], shapes[start], chain.dynamic)

    def _shapes_along(self, chain: Chain) -> Sequence[Shape] | None:
        """The shape that enters each link, or None if one does not fit."""
        shapes = [chain.shape]
        for link in chain.links:
            key = (link, shapes[-1])
            if not 3 <= len(shapes[-1]) <= 4:
                return None
            if key not in self._shapes:
                graph, outputs = self._build(Chain((link,), shapes[-1], False), shapes[-1:])
                results = graph.results(outputs)
                self._shapes[key] = results[0].shape if results and results[0].size else None
            if (shape := self._shapes[key]) is None:
                return None
            shapes.append(shape)
        return shapes

    def _build(self, chain: Chain, shapes: Sequence[Shape]) -> tuple[Graph, list[str]]:
        graph = Graph(self._opset, dynamic=chain.dynamic)
        outputs = [graph.input(graph.values(chain.shape))]
        for link, shape in zip(chain.links, shapes, strict=False):
            operands, attributes = link.rest(graph, shape)
            outputs = graph.add(link.op, [*outputs, *operands], **attributes)
        return graph, outputs

    def _fails(self, chain: Chain) -> bool:
        if chain not in self._failing:
            self._failing[chain] = False
            if shapes := self._shapes_along(chain):
                graph, outputs = self._build(chain, shapes)
                # Rounding adds up along a chain, and a wrong merge is far off.
                tolerance = 0.2 if self._judge.computes_in_float16 else 1e-2
                self._failing[chain] = graph.fails(outputs, self._judge, tolerance)
        return self._failing[chain]
