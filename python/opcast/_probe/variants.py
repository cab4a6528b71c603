"""Calls of each operator with other attributes, ranks and operands than its sample has.

Each comes with the condition that describes it, which goes into the profile if the call fails.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .graphs import Graph, Shape
from .judge import Judge
from .samples import SAMPLES, Data, Fixed
from .values import BOUNDS


@dataclass(frozen=True)
class Computed:
    """An integer operand that follows from a dynamic size."""

    values: Any


@dataclass(frozen=True)
class Flags:
    """A bool operand."""

    shape: Shape


# A tuple stands for the shape of a float input, and a list for an int64 constant.
Operand = Shape | list[Any] | Data | Fixed | Computed | Flags | None


@dataclass(frozen=True)
class Variant:
    op: str
    condition: str
    operands: tuple[Operand, ...]
    attributes: dict[str, Any]
    outputs: int = 1

    @property
    def is_dynamic(self) -> bool:
        return "dynamic=1" in self.condition or any(isinstance(x, Computed) for x in self.operands)

    def fails(self, opset: int, judge: Judge) -> bool:
        graph = Graph(opset, dynamic=self.is_dynamic)
        inputs = [_place(graph, operand) for operand in self.operands]
        return graph.fails(graph.add(self.op, inputs, self.outputs, **self.attributes), judge)


def _place(graph: Graph, operand: Operand) -> str:
    if operand is None:
        return ""
    if isinstance(operand, Computed):
        return graph.computed(operand.values)
    if isinstance(operand, Flags):
        return graph.input(np.asarray(graph.values(operand.shape) > 0))
    if isinstance(operand, list):
        return graph.constant(operand, np.int64)
    if isinstance(operand, Fixed):
        values = np.array(operand.values, operand.dtype or "float32")
        return graph.input(values) if operand.fed else graph.constant(values)
    data = Data(operand) if isinstance(operand, tuple) else operand
    values = graph.values(data.shape, *BOUNDS[data.domain])
    return graph.constant(values) if data.weight else graph.input(values)


def _call(
    ops: str, condition: str, *operands: Operand, outputs: int = 1, **attributes: Any
) -> Iterator[Variant]:
    return (Variant(op, condition, operands, attributes, outputs) for op in ops.split())


def _weight(*shape: int) -> Data:
    return Data(shape, "unit", weight=True)


def _shape(rank: int) -> Shape:
    return (2, 3, 2, 2, 3, 4)[6 - rank :]


def _fed(values: Any) -> Fixed:
    return Fixed(values, fed=True)


_REDUCTIONS = (
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "
    "ReduceLogSumExp"
)
_ARITHMETIC = "Add Sub Mul Div Pow Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
_RANKS = (0, 1, 3, 4, 5, 6)
_IMAGE = (2, 4, 7, 8)


def _elementwise() -> Iterator[Variant]:
    for op, sample in SAMPLES.items():
        first = sample.operands[0]
        is_unary = len(sample.operands) == 1 and isinstance(first, Data) and first.shape == (4, 16)
        if is_unary and isinstance(first, Data) and not sample.random and not sample.attributes:
            for rank in _RANKS if op not in ("Shape", "Flatten", "Trilu", "Identity") else ():
                operand = Flags(_shape(rank)) if op == "Not" else replace(first, shape=_shape(rank))
                yield from _call(op, f"input0.rank={rank}", operand)
    for rank in _RANKS:
        shape, x = _shape(rank), Data(_shape(rank), "positive")
        yield from _call(_ARITHMETIC, f"rank={rank}", x, x)
        yield from _call("Mod", f"rank={rank}", x, x, fmod=1)
        yield from _call("And Or Xor", f"rank={rank}", Flags(shape), Flags(shape))
        yield from _call("Where", f"rank={rank}", Flags(shape), shape, shape)
        yield from _call("Cast", f"rank={rank}", Flags(shape), to=1)
        yield from _call("Clip", f"rank={rank}", shape, Fixed(-1, None), Fixed(1, None))
    pairs: list[tuple[str, Shape, Shape]] = [
        ("input1.rank=0 rank>0", (3, 4), ()),
        ("input0.rank=0 rank>0", (), (3, 4)),
        ("input1.broadcast=1 input1.size>1", (2, 3, 4), (3, 1)),
        ("input0.broadcast=1 input0.size>1", (4,), (2, 3, 4)),
        ("input0.broadcast=1 input1.broadcast=1", (2, 1, 4), (3, 1)),
    ]
    for condition, left, right in pairs:
        yield from _call(_ARITHMETIC, condition, Data(left, "positive"), Data(right, "positive"))
        yield from _call("And Or Xor", condition, Flags(left), Flags(right))
    yield from _call("Where", "input0.broadcast=1", Flags((3, 1)), (2, 3, 4), (2, 3, 4))
    yield from _call("Where", "input1.broadcast=1", Flags((3, 4)), Fixed(2, None), (3, 4))
    yield from _call("Where", "input2.broadcast=1", Flags((3, 4)), (3, 4), Fixed(2, None))
    yield from _call("Pow", "input1.constant=1 input1.value=3", (3, 4), Fixed(3, None))
    yield from _call("Pow", "input1.constant=1 input1.value=2", (3, 4), Fixed(2, None))
    yield from _call("Clip", "input1.constant=0", (3, 4), Fixed(-1, None, fed=True), Fixed(1, None))
    yield from _call("Gelu", "approximate=tanh", (3, 4), approximate="tanh")
    yield from _call("Elu Celu Selu LeakyRelu", "alpha>0", (3, 4), alpha=0.7)
    yield from _call("HardSigmoid", "alpha>0", (3, 4), alpha=1 / 6, beta=0.5)
    yield from _call("PRelu", "input1.constant=0", _IMAGE, (4, 1, 1))
    yield from _call("PRelu", "input0.rank<3", (3, 4), _weight(4))


def _reductions() -> Iterator[Variant]:
    for rank in _RANKS[1:]:
        shape, condition = _shape(rank), f"input0.rank={rank}"
        yield from _call(_REDUCTIONS, condition, shape, [rank - 1])
        yield from _call("ArgMax ArgMin", condition, shape, axis=rank - 1)
        yield from _call("CumSum", condition, shape, Fixed(rank - 1))
        yield from _call("TopK", condition, shape, [2], outputs=2, axis=rank - 1)
    yield from _call(_REDUCTIONS, "rank=0", (3, 4), [0, 1], keepdims=0)
    yield from _call(_REDUCTIONS, "keepdims=0", (2, 3, 4), [1], keepdims=0)
    yield from _call(_REDUCTIONS, "input1.size>1", (2, 3, 4, 2), [0, 2])
    yield from _call("ArgMax ArgMin", "keepdims=0", (2, 3, 4), axis=1, keepdims=0)
    yield from _call("ArgMax ArgMin", "rank=0", (5,), axis=0, keepdims=0)
    yield from _call("Softmax LogSoftmax", "inner=1", (2, 3, 4), axis=1)
    rows = Fixed([[-np.inf] * 3, [0, -np.inf, 1]], "float32", fed=True)
    yield from _call("Softmax", "masked=1", rows, axis=1)
    yield from _call("TopK", "inner=1", (2, 5, 4), [2], outputs=2, axis=1)
    flags = Fixed((np.arange(160).reshape(4, 40) * 7 % 11 > 5), "float32", fed=True)
    yield from _call("TopK", "ties=1", flags, [40], outputs=2, axis=1)
    yield from _call("TopK", "largest=0", (3, 5), [2], outputs=2, axis=1, largest=0)
    yield from _call("TopK", "input1.constant=0", (3, 5), Computed([2]), outputs=2, axis=1)
    yield from _call("CumSum", "exclusive=1", (3, 4), Fixed(1), exclusive=1)
    yield from _call("CumSum", "reverse=1", (3, 4), Fixed(1), reverse=1)


def _movement() -> Iterator[Variant]:
    for rank in _RANKS[1:]:
        shape, condition = _shape(rank), f"input0.rank={rank}"
        places = _fed(np.arange(np.prod(shape)).reshape(shape)[..., ::-1] % 4)
        yield from _call("Transpose", condition, shape, perm=[*range(rank)][::-1])
        yield from _call("Concat", condition, shape, shape, axis=rank - 1)
        yield from _call("Split", condition, shape, [1, 3], outputs=2, axis=rank - 1)
        yield from _call("Slice", condition, shape, [1], [3], [rank - 1])
        yield from _call("Pad", condition, shape, [0] * (rank - 1) + [1] + [0] * (rank - 1) + [2])
        yield from _call("Tile", condition, shape, [2] * rank)
        yield from _call("Expand", f"rank={rank}", (*shape[:-1], 1), [*shape])
        yield from _call("Gather", condition, shape, _fed([3, 0]), axis=rank - 1)
        yield from _call("GatherElements", condition, shape, places, axis=rank - 1)
        yield from _call("ScatterElements", condition, shape, places, shape, axis=rank - 1)
        yield from _call("ScatterND", condition, shape, _fed([[1], [0]]), (2, *shape[1:]))
    yield from _call("Reshape", "input0.rank=0", (), [1, 1])
    yield from _call("Reshape", "rank=0", (1, 1), [])
    yield from _call("Reshape", "allowzero=1", (3, 4), [2, 6], allowzero=1)
    yield from _call("Unsqueeze", "input0.rank=0", (), [0])
    yield from _call("Squeeze", "rank=0", (1,), [0])
    yield from _call("Expand", "input0.rank=0", (), [2, 3])
    yield from _call("Reshape Expand", "input1.constant=0", (3, 1), Computed([1, 3, 1]))
    yield from _call("Tile", "input1.constant=0", (3, 4), Computed([2, 1]))
    yield from _call("Pad", "input1.constant=0", (3, 4), Computed([0, 1, 0, 2]))
    yield from _call("Split", "input1.constant=0", (3, 4), Computed([1, 2]), outputs=2)
    yield from _call("Slice", "input2.constant=0", (3, 4), [0], Computed([2]), [1])
    yield from _call("Slice", "input4.value>1", (3, 7), [1], [7], [1], [2])
    yield from _call("Slice", "input4.value<0", (3, 4), [-1], [-(2**63) + 1], [1], [-1])
    yield from _call("Pad", "input1.value<0", (3, 4), [0, -1, 0, 2])
    yield from _call("Pad", "inputs>2", (3, 4), [0, 1, 0, 2], Fixed(1.5, None))
    for mode in ("reflect", "edge", "wrap"):
        yield from _call("Pad", f"mode={mode}", _IMAGE, [0, 0, 1, 2, 0, 0, 2, 1], mode=mode)
        yield from _call("Pad", f"mode={mode} rank!=4", (2, 3, 5), [0, 0, 1, 0, 0, 2], mode=mode)
        pads = [0, 0, 1, 2, 1, 0, 0, 2, 1, 1]
        yield from _call("Pad", f"mode={mode} rank>4", (1, 2, 3, 4, 5), pads, mode=mode)
    yield from _call("Trilu", "rank>2", (2, 3, 4, 5), Fixed(1), upper=0)
    yield from _call("DepthToSpace", "mode=CRD", (2, 8, 3, 3), blocksize=2, mode="CRD")
    yield from _call("Gather", "input1.rank=0", (3, 4), Fixed(1), axis=1)
    yield from _call("Gather", "input1.rank>1 rank=5", (3, 2, 4, 5), [[0, 1], [1, 2]], axis=2)
    yield from _call("Gather", "rank=0", (4,), Fixed(1))
    yield from _call("GatherElements", "input1.outgrows=1", (2, 2), _fed([[0, 1, 1]] * 2), axis=1)
    yield from _call("GatherElements", "input1.inset=1", (3, 4), _fed([[0, 3], [2, 1]]), axis=1)
    yield from _call("GatherND", "input1.dim-1>1", (3, 4, 2), _fed([[[0, 3], [2, 1]]]))
    yield from _call("ScatterND", "input1.dim-1>1", (3, 4), _fed([[0, 3], [2, 1]]), (2,))
    yield from _call("ScatterND", "input1.rank>2", (4, 3), _fed([[[0], [2]]]), (1, 2, 3))
    yield from _call("ScatterElements", "input1.inset=1", (3, 4), _fed([[0, 3]]), (1, 2), axis=1)
    for kind in ("add", "mul", "max", "min"):
        twice, condition = _fed([[1, 1, 0]] * 2), f"reduction={kind}"
        yield from _call("ScatterND", condition, (3, 4), _fed([[1], [1]]), (2, 4), reduction=kind)
        yield from _call(
            "ScatterElements", condition, (2, 4), twice, (2, 3), axis=1, reduction=kind
        )
    longer = (2, 2), _fed([[1, 1, 0]] * 2), (2, 3)
    yield from _call("ScatterElements", "input1.outgrows=1", *longer, axis=1, reduction="add")


def _products() -> Iterator[Variant]:
    yield from _call("MatMul", "input0.rank=1", (4,), (4, 3))
    yield from _call("MatMul", "input1.rank=1", (3, 4), (4,))
    yield from _call("MatMul", "rank=0", (4,), (4,))
    yield from _call("MatMul", "input0.rank=2 input1.rank>2", (3, 4), (2, 4, 5))
    for rank in _RANKS[2:]:
        shape = _shape(rank)
        yield from _call("MatMul", f"rank={rank}", shape, (*shape[:-2], 4, 2))
    yield from _call("Gemm", "input1.constant=0", (3, 4), (5, 4), transB=1)
    yield from _call("Gemm", "transA=1", (4, 3), _weight(4, 5), transA=1)
    yield from _call("Gemm", "input2.rank!=1", (3, 4), _weight(4, 5), _weight(3, 5))
    yield from _call("Gemm", "input2.constant=0", (3, 4), _weight(4, 5), (5,))
    yield from _call("Gemm", "alpha!=1", (3, 4), _weight(4, 5), _weight(5), alpha=0.5)
    yield from _call("Gemm", "beta!=1", (3, 4), _weight(4, 5), _weight(5), beta=0.5)
    yield from _call("Einsum", "input.rank>2", (2, 3, 4), (4, 2, 5), equation="bij,jbk->kbi")


def _windows() -> Iterator[Variant]:
    two, kernel = [2, 2], _weight(4, 4, 3, 3)
    for op in ("Conv", "ConvTranspose"):
        yield from _call(op, "rank=3", (2, 4, 7), _weight(4, 4, 3), _weight(4))
        yield from _call(op, "rank=5", (1, 2, 4, 4, 5), _weight(2, 2, 2, 3, 2), _weight(2))
        yield from _call(op, "group>1", _IMAGE, _weight(4, 2, 3, 3), group=2)
        yield from _call(op, "dilations>1", _IMAGE, kernel, dilations=two)
        yield from _call(op, "strides>1 dilations>1", _IMAGE, kernel, strides=two, dilations=two)
        yield from _call(op, "lopsided=1", _IMAGE, kernel, pads=[0, 1, 2, 0])
        yield from _call(op, "input1.constant=0", _IMAGE, Data((4, 4, 3, 3), "unit"))
        yield from _call(op, "input2.constant=0", _IMAGE, kernel, (4,))
    yield from _call(
        "ConvTranspose", "output_padding>0", _IMAGE, kernel, strides=two, output_padding=[1, 1]
    )
    pools = "MaxPool AveragePool LpPool"
    yield from _call(pools, "rank=3", (2, 3, 8), kernel_shape=[3], strides=[2])
    yield from _call(pools, "rank=5", (1, 2, 4, 4, 5), kernel_shape=[2, 2, 3])
    yield from _call(pools, "dilations>1", _IMAGE, kernel_shape=two, dilations=two)
    yield from _call(pools, "pads>0", _IMAGE, kernel_shape=[3, 3], pads=[1] * 4)
    yield from _call(pools, "lopsided=1", _IMAGE, kernel_shape=[3, 3], pads=[0, 1, 2, 0])
    yield from _call(pools, "ceil_mode=1", _IMAGE, kernel_shape=[2, 3], strides=two, ceil_mode=1)
    counted = {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}
    yield Variant("AveragePool", "count_include_pad=1 pads>0", (_IMAGE,), counted)
    yield from _call("MaxPool", "outputs>1", _IMAGE, outputs=2, kernel_shape=two)
    yield from _call("GlobalAveragePool GlobalMaxPool", "rank=3", (2, 3, 8))
    yield from _call("GlobalAveragePool GlobalMaxPool", "rank=5", (1, 2, 4, 4, 5))


def _sampling() -> Iterator[Variant]:
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    kinds: list[tuple[str, dict[str, Any]]] = [("mode=nearest", {"mode": "nearest", **nearest})]
    for mode in ("linear", "cubic"):
        for corners in ("half_pixel", "align_corners"):
            given = {"mode": mode, "coordinate_transformation_mode": corners}
            kinds.append((f"mode={mode} coordinate_transformation_mode={corners}", given))
    for condition, given in kinds:
        odd = Fixed([1, 1, 1.7, 0.6], "float32")
        yield Variant("Resize", f"{condition} inputs=4", (_IMAGE, None, None, [2, 4, 11, 5]), given)
        yield Variant("Resize", f"{condition} inputs=3 input2.whole=0", (_IMAGE, None, odd), given)
        if "cubic" not in condition:
            sizes = [1, 2, 4, 6, 3]
            yield Variant(
                "Resize", f"{condition} rank=3", ((2, 3, 4), None, None, [2, 3, 7]), given
            )
            yield Variant(
                "Resize", f"{condition} rank=5", ((1, 2, 3, 4, 5), None, None, sizes), given
            )
    grid = Data((2, 3, 3, 2))
    for mode in ("nearest", "cubic"):
        yield from _call("GridSample", f"mode={mode}", _IMAGE, grid, mode=mode)
    for mode in ("border", "reflection"):
        yield from _call("GridSample", f"padding_mode={mode}", _IMAGE, grid, padding_mode=mode)
    yield from _call("GridSample", "align_corners=1", _IMAGE, grid, align_corners=1)
    yield from _call("GridSample", "rank=5", (1, 2, 3, 4, 5), Data((1, 2, 2, 2, 3), "unit"))


def _layers() -> Iterator[Variant]:
    scale, variance = _weight(4), Data((4,), "positive", weight=True)
    for shape in ((3, 4), (2, 4, 5), (2, 4, 2, 3, 2)):
        condition = f"rank={len(shape)}"
        yield from _call("BatchNormalization", condition, shape, scale, scale, scale, variance)
        yield from _call("InstanceNormalization", condition, shape, scale, scale)
    yield from _call("InstanceNormalization", "input1.constant=0", _IMAGE, (4,), (4,))
    fed = Data((4,), "positive")
    yield from _call("BatchNormalization", "input3.constant=0", _IMAGE, scale, scale, (4,), fed)
    yield from _call("BatchNormalization", "input1.constant=0", _IMAGE, fed, fed, scale, variance)
    norms = "LayerNormalization RMSNormalization"
    for rank in _RANKS[1:]:
        yield from _call(norms, f"rank={rank}", _shape(rank), scale)
    yield from _call(norms, "input1.rank>1", (2, 3, 4), _weight(3, 4), axis=1)
    yield from _call(norms, "input1.constant=0", (2, 3, 4), (4,))
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        given: dict[str, Any] = {
            "hidden_size": 3,
            **({"linear_before_reset": 1} if gates == 3 else {}),
        }
        for ways, condition in ((1, "direction=forward"), (2, "direction=bidirectional")):
            weights = (
                _weight(ways, 3 * gates, 4),
                _weight(ways, 3 * gates, 3),
                _weight(ways, 6 * gates),
            )
            states, count = [(ways, 2, 3)] * (1 + gates // 4), 2 + gates // 4
            both = {**given, "direction": condition.partition("=")[2]}
            lengths = Fixed([5, 2], "int32", fed=True)
            yield Variant(op, condition, ((5, 2, 4), *weights), both, count)
            yield Variant(
                op, f"{condition} inputs>5", ((5, 2, 4), *weights, None, *states), both, count
            )
            yield Variant(
                op, f"{condition} input4.rank=1", ((5, 2, 4), *weights, lengths), both, count
            )
    heads = Data((2, 4, 3, 4), "unit")
    yield from _call("Attention", "is_causal=1", heads, heads, heads, is_causal=1)
    yield from _call(
        "Attention", "input3.dtype=bool", heads, heads, heads, Fixed(np.tri(3), "bool", fed=True)
    )
    yield from _call("Attention", "input3.dtype!=bool", heads, heads, heads, (2, 1, 3, 3))


def variants() -> list[Variant]:
    families = (_elementwise, _reductions, _movement, _products, _windows, _sampling, _layers)
    return [variant for family in families for variant in family()]
