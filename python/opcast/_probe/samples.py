"""A small call of each operator, chosen to mean the same in every version of it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Domain = Literal["any", "positive", "unit", "above_one"]


@dataclass(frozen=True)
class Data:
    """An operand of the dtype being probed: fed at run time, unless it is a weight."""

    shape: tuple[int, ...] = (4, 16)
    domain: Domain = "any"
    weight: bool = False


@dataclass(frozen=True)
class Fixed:
    """An operand with given values. Older versions may take it as the attribute `name`."""

    values: Any
    dtype: str | None = "int64"  # None for the dtype being probed
    name: str = ""
    fed: bool = False


@dataclass(frozen=True)
class Sample:
    op: str
    operands: list[Data | Fixed | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    # How large integers enter: in every operand, as one factor of a product, or as a power.
    growth: Literal["none", "all", "factor", "power"] = "none"
    non_finite: bool = False
    random: bool = False


def _weight(*shape: int, domain: Domain = "any") -> Data:
    return Data(shape, domain, weight=True)


def _each(names: str, operands: list[Data | Fixed | None], **options: Any) -> list[Sample]:
    return [Sample(name, operands, **options) for name in names.split()]


X = Data()
POSITIVE = Data(domain="positive")
IMAGE = Data((1, 4, 6, 6))
CHANNELS = _weight(4)
AXES = Fixed([1], name="axes")
INDICES = Fixed([[1, 0, 3], [2, 3, 0]], fed=True)
ROWS = Fixed([[1], [3]], fed=True)
CONDITION = Fixed(np.arange(64).reshape(4, 16) % 3 == 0, "bool", fed=True)
WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2]}
SCALES = Fixed([1, 1, 2, 2], "float32", "scales")
QUANTISATION: list[Data | Fixed | None] = [Fixed(0.5, "float32"), Fixed(0, None)]

_ELEMENTWISE = [
    *_each("Identity Abs Neg Sign Relu BitwiseNot", [X], growth="all", non_finite=True),
    *_each(
        "Cast Exp Erf Floor Ceil Round Sin Cos Atan Sinh Cosh Tanh Asinh Not IsNaN IsInf "
        "LeakyRelu Elu "
        "Selu Celu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Gelu Softmax LogSoftmax",
        [X],
    ),
    *_each("Reciprocal Sqrt Log", [POSITIVE]),
    *_each("Tan Asin Acos Atanh", [Data(domain="unit")]),
    Sample("Acosh", [Data(domain="above_one")]),
    Sample("PRelu", [IMAGE, _weight(4, 1, 1)]),
    Sample(
        "Clip", [X, Fixed(1, None, "min"), Fixed(3, None, "max")], growth="all", non_finite=True
    ),
    *_each(
        "Add Sub Min Max BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual Greater "
        "GreaterOrEqual And Or Xor",
        [X, X],
        growth="all",
        non_finite=True,
    ),
    *_each("Mul Div Mod", [X, POSITIVE], growth="factor"),
    Sample("Pow", [POSITIVE, POSITIVE], growth="power"),
    Sample("BitShift", [POSITIVE, POSITIVE], {"direction": "RIGHT"}),
    Sample("Where", [CONDITION, X, X], growth="all", non_finite=True),
]

_REDUCTIONS = [
    *_each("ReduceSum ReduceL1 ReduceMax ReduceMin", [X, AXES], growth="all", non_finite=True),
    *_each("ReduceMean ReduceL2 ReduceSumSquare ReduceLogSumExp", [X, AXES], non_finite=True),
    Sample("ReduceProd", [Data((16, 3)), AXES], growth="factor"),
    *_each("ArgMax ArgMin", [X], attributes={"axis": 1}, growth="all", non_finite=True),
    Sample("CumSum", [X, Fixed(1)], growth="all"),
    Sample("TopK", [X, Fixed([3], name="k")], {"axis": 1}, 2, growth="all", non_finite=True),
    Sample("NonZero", [X]),
    Sample("Unique", [Data((16,))]),
    Sample("Compress", [X, Fixed([1, 0, 0, 1], "bool", fed=True)], {"axis": 0}),
]

_MOVEMENT = [
    *_each("Shape Flatten Trilu", [X]),
    Sample("Reshape", [X, Fixed([8, 8])]),
    Sample("Squeeze", [Data((4, 1, 3)), AXES]),
    Sample("Unsqueeze", [X, AXES]),
    Sample("Transpose", [X], {"perm": [1, 0]}),
    Sample("Expand", [Data((4, 1)), Fixed([2, 4, 3])], growth="all"),
    Sample("Tile", [X, Fixed([2, 1])]),
    Sample("Concat", [X, X], {"axis": 1}),
    Sample("Split", [X, Fixed([1, 3], name="split")], {"axis": 0}, 2),
    Sample("Slice", [X, Fixed([1], name="starts"), Fixed([5], name="ends"), AXES]),
    Sample("Pad", [IMAGE, Fixed([0, 0, 1, 2, 0, 0, 2, 1], name="pads")], growth="all"),
    *_each("DepthToSpace SpaceToDepth", [IMAGE], attributes={"blocksize": 2}),
    Sample("ReverseSequence", [Data((4, 2)), Fixed([2, 4], fed=True)]),
    Sample("Col2Im", [Data((1, 4, 9)), Fixed([4, 4]), Fixed([2, 2])]),
    Sample("ConstantOfShape", [Fixed([2, 3])]),
    Sample("Range", [Fixed(1, None), Fixed(7, None, fed=True), Fixed(2, None)]),
    Sample("OneHot", [INDICES, Fixed(4), Fixed([0, 1], None)]),
    Sample("Gather", [X, INDICES], {"axis": 1}, growth="all"),
    Sample("GatherElements", [Data((2, 5)), INDICES], {"axis": 1}),
    Sample("GatherND", [X, ROWS]),
    *_each(
        "ScatterElements Scatter", [Data((2, 5)), INDICES, Data((2, 3))], attributes={"axis": 1}
    ),
    Sample("ScatterND", [X, ROWS, Data((2, 16))]),
]

_LAYERS = [
    Sample("MatMul", [X, Data((16, 3), "positive")], growth="factor"),
    Sample("Gemm", [X, _weight(16, 4), CHANNELS]),
    Sample("Einsum", [X, Data((16, 3), "positive")], {"equation": "ij,jk->ik"}, growth="factor"),
    Sample("Det", [Data((3, 2, 2))]),
    Sample("DFT", [Data((2, 8, 1))]),
    Sample("STFT", [Data((1, 16, 1)), Fixed(4), None, Fixed(8)]),
    *_each("Conv ConvTranspose", [IMAGE, _weight(4, 4, 2, 2), CHANNELS], attributes=WINDOW),
    Sample("DeformConv", [IMAGE, _weight(4, 4, 2, 2), Data((1, 8, 3, 3), "unit")], WINDOW),
    Sample("MaxPool", [IMAGE], WINDOW, non_finite=True),
    *_each("AveragePool LpPool", [IMAGE], attributes=WINDOW),
    Sample("MaxUnpool", [Data((1, 1, 1, 2)), Fixed([[[[1, 6]]]], fed=True)], WINDOW),
    Sample("GlobalAveragePool", [IMAGE]),
    Sample("GlobalMaxPool", [IMAGE], non_finite=True),
    Sample("Resize", [IMAGE, Fixed([], "float32", "roi"), SCALES], {"mode": "nearest"}),
    Sample("Upsample", [IMAGE, SCALES], {"mode": "nearest"}),
    Sample("GridSample", [IMAGE, Data((1, 3, 3, 2), "unit")]),
    Sample(
        "RoiAlign",
        [IMAGE, Fixed([[1, 1, 4, 4]], None, fed=True), Fixed([0], fed=True)],
        {"coordinate_transformation_mode": "output_half_pixel", "sampling_ratio": 2},
    ),
    Sample(
        "NonMaxSuppression",
        [
            Fixed([[[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 8, 8]]], None, fed=True),
            Fixed([[[3, 2, 1]]], None, fed=True),
            Fixed([3]),
            Fixed([0.5], "float32"),
        ],
    ),
    Sample("BatchNormalization", [IMAGE, *[CHANNELS] * 3, _weight(4, domain="positive")]),
    Sample("InstanceNormalization", [IMAGE, CHANNELS, CHANNELS]),
    Sample("LayerNormalization", [X, _weight(16), _weight(16)]),
    Sample("GroupNormalization", [IMAGE, CHANNELS, CHANNELS], {"num_groups": 2}),
    Sample("RMSNormalization", [X, _weight(16)]),
    Sample("LRN", [Data((4, 4, 2, 2))], {"size": 3}),
    Sample("Attention", [Data((1, 2, 3, 4), "unit")] * 3),
    Sample("RotaryEmbedding", [Data((1, 2, 3, 4)), Data((1, 3, 2)), Data((1, 3, 2))]),
    *(
        Sample(
            op,
            [Data((3, 2, 4)), _weight(1, gates * 2, 4), _weight(1, gates * 2, 2)],
            {"hidden_size": 2},
        )
        for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    ),
    Sample("Dropout", [X]),
    *_each("RandomUniformLike RandomNormalLike", [X], random=True),
    Sample("QuantizeLinear", [Fixed([[-1.2, 0.1, 2.3, 9.9]], "float32", fed=True), *QUANTISATION]),
    Sample("DequantizeLinear", [X, *QUANTISATION]),
    Sample("DynamicQuantizeLinear", [X], outputs=3),
    Sample("MatMulInteger", [X, _weight(16, 3)]),
    Sample("If", [Fixed(True, "bool", fed=True)]),
    Sample("Loop", [Fixed(3, fed=True), Fixed(True, "bool"), Data((4, 4))]),
]

SAMPLES = {sample.op: sample for sample in _ELEMENTWISE + _REDUCTIONS + _MOVEMENT + _LAYERS}


def successor(op: str) -> str:
    """The operator that replaced `op`, or else `op`."""
    return {"Scatter": "ScatterElements", "Upsample": "Resize"}.get(op, op)
