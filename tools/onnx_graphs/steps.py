"""Each step takes a batch of images, with its number of channels, and gives another.

A step may build what its opset or its input does not allow. The caller then drops it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from .graph import Graph

_FAR = 2**63 - 1


def _windows(g: Graph) -> dict[str, Any]:
    kernel = g.picks(2, 1, 2, 3, 3)
    attributes = {"kernel_shape": kernel, "strides": g.picks(2, 1, 1, 2, 3)}
    if padding := g.pick("", "", "", "SAME_UPPER", "SAME_LOWER", "VALID"):
        return attributes | {"auto_pad": padding}
    return attributes | {"pads": [g.random.randrange(size) for size in kernel * 2]}


def _dilations(g: Graph, windows: dict[str, Any]) -> list[int]:
    # onnxruntime pads a dilated window to SAME as if it were not dilated.
    return g.picks(2, 1, 1, 2) if "pads" in windows else [1, 1]


def convolve(g: Graph, x: str, channels: int) -> str:
    windows, groups = _windows(g), g.pick(1, 1, 2, channels)
    bias = [g.weight(4)] * g.pick(0, 1)
    weight = g.weight(4, channels // groups, *windows["kernel_shape"])
    return g("Conv", x, weight, *bias, group=groups, dilations=_dilations(g, windows), **windows)


def spread(g: Graph, x: str, channels: int) -> str:
    windows, groups = _windows(g), g.pick(1, 1, 2)
    extra = [g.random.randrange(stride) for stride in windows["strides"]]
    weight = g.weight(channels, 2, *windows["kernel_shape"])
    return g(
        "ConvTranspose", x, weight, group=groups, output_padding=g.pick(None, extra), **windows
    )


def pool(g: Graph, x: str, channels: int) -> str:
    windows, op = _windows(g), g.pick("MaxPool", "AveragePool", "LpPool")
    if "pads" in windows:
        windows["ceil_mode"] = g.since(18 if op == "LpPool" else 10, g.pick(0, 1))
    if op == "AveragePool":
        windows["count_include_pad"] = g.pick(0, 1)
    dilated = {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[op]
    # A dilated window can miss the input altogether, which ONNX gives no meaning.
    if not any(windows.get("pads", [1])) and not windows.get("ceil_mode"):
        windows["dilations"] = g.since(dilated, _dilations(g, windows))
    # Nor does it give one to a window that is larger than the input.
    fits = g.shortest_side >= (5 if 2 in (windows.get("dilations") or []) else 3)
    return g(op, x, **windows) if fits else x


def resize(g: Graph, x: str, channels: int) -> str:
    mode = g.pick("nearest", "linear", "cubic")
    scales = [1.0, 1.0, *g.picks(2, 0.5, 0.75, 1.0, 1.5, 2.0, 2.0, 4.0)]
    if g.opset < 9:
        return g("Upsample", x, scales=scales, mode=mode)
    if g.opset < 11:
        return g("Upsample" if g.opset == 9 else "Resize", x, g.floats(scales), mode=mode)
    sizes = g("Concat", _sliced(g, g("Shape", x), 0, 0, 2), g.constant(g.picks(2, 1, 4, 8)), axis=0)
    operands = g.pick([g.floats(scales)], [g.floats([]), sizes])
    return g(
        "Resize",
        x,
        g.floats([]),
        *operands,
        mode=mode,
        coordinate_transformation_mode=g.pick(
            None, "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
        nearest_mode=g.pick(None, "floor", "ceil", "round_prefer_ceil"),
        cubic_coeff_a=g.pick(None, -0.5),
        exclude_outside=g.pick(0, 1) if mode == "cubic" else None,
        antialias=g.since(18, g.pick(0, 1)) if mode != "nearest" else None,
    )


def pad(g: Graph, x: str, channels: int) -> str:
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    pads = [0, 0, *g.picks(2, -1, 0, 1, 2), 0, 0, *g.picks(2, -1, 0, 1, 2)]
    if mode == "wrap" and g.opset < 19:
        return x
    if g.opset < 11:
        return g("Pad", x, pads=pads, mode=mode, value=g.pick(None, 1.5))
    return g("Pad", x, g.constant(pads), *[g.floats(1.5)] * g.pick(0, 1), mode=mode)


def _sliced(g: Graph, x: str, axis: int, start: int, end: int, step: int = 1) -> str:
    if g.opset < 10:
        return g("Slice", x, axes=[axis], starts=[start], ends=[end])
    return g("Slice", x, *(g.constant([number]) for number in (start, end, axis, step)))


def crop(g: Graph, x: str, channels: int) -> str:
    bounds = g.pick(
        (1, _FAR, 1), (0, -1, 2), (-3, 100, 1), (-1, -_FAR, -1), (100, 0, -2), (1, 4, 1)
    )
    return _sliced(g, x, g.pick(2, 3), *bounds)


def normalise(g: Graph, x: str, channels: int) -> str:
    gain, bias = g.weight(channels), g.weight(channels)
    match g.pick("batch", "batch", "instance", "response", "softmax"):
        case "batch":
            variance = g.floats(g.arrays.uniform(0.5, 2, channels))
            return g("BatchNormalization", x, gain, bias, g.weight(channels), variance)
        case "instance":
            return g("InstanceNormalization", x, gain, bias, epsilon=0.1)
        case "response":
            return g("LRN", x, size=3, alpha=0.5)
    return g(g.pick("Softmax", "LogSoftmax"), x, axis=g.pick(None, 0, 1, 2, 3))


def activate(g: Graph, x: str, channels: int) -> str:
    match g.pick("plain", "sloped", "clip", "prelu"):
        case "sloped":
            op = g.pick("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid")
            return g(op, x, alpha=g.pick(None, 0.3))
        case "clip" if g.opset < 11:
            return g("Clip", x, min=g.pick(None, -0.5), max=g.pick(None, 0.75))
        case "clip":
            return g("Clip", x, g.pick("", g.floats(-0.5)), g.pick("", g.floats([0.75])))
        case "prelu":
            return g("PRelu", x, g.weight(*g.pick([1], [channels, 1, 1])))
    return g(g.pick("Relu", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Gelu", "Erf"), x)


def combine(g: Graph, x: str, channels: int) -> str:
    reduction = g.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    other = g.pick(
        g.weight(*g.pick([], [1], [channels, 1, 1], [1, channels, 1, 1])),
        g.with_axes(f"Reduce{reduction}", x, g.pick([1], [3, 2], [0], [3])),
        g(g.pick("GlobalAveragePool", "GlobalMaxPool"), x),
    )
    return g(g.pick("Add", "Sub", "Mul", "Max", "Sum", "Mean"), *g.pick([x, other], [other, x]))


def move(g: Graph, x: str, channels: int) -> str:
    match g.pick("transpose", "depth", "halves", "tile", "gather", "shuffle"):
        case "transpose":
            return g("Transpose", x, perm=[0, 1, 3, 2])
        case "depth":
            return g("DepthToSpace", x, blocksize=2, mode=g.since(11, g.pick("DCR", "CRD")))
        case "halves":
            axis = g.pick(1, 2, 3)
            halves = g.several(2, "Split", x, axis=axis, num_outputs=g.since(18, 2))
            return g("Concat", *reversed(halves), axis=axis)
        case "tile":
            return g("Tile", x, g.constant([1, 1, *g.picks(2, 1, 2)]))
        case "gather":
            return g("Gather", x, g.constant(g.picks(3, 0, 1, -1)), axis=g.pick(2, 3))
    groups = g("Reshape", x, g.constant([0, 2, channels // 2, -1]))
    return g("Reshape", g("Transpose", groups, perm=[0, 2, 1, 3]), g("Shape", x))


def _size(g: Graph, x: str, axis: int) -> str:
    """As exporters compute one: through int32 or floats, and with divisions that truncate."""
    size = g("Gather", g("Shape", x), g.constant(axis))
    match g.pick("plain", "int32", "float", "truncated", "remainder"):
        case "int32":
            size = g("Mul", g("Cast", size, to=TensorProto.INT32), g.constant(2, "int32"))
        case "float":
            size = g("Ceil", g("Mul", g("Cast", size, to=TensorProto.FLOAT), g.floats(0.75)))
        case "truncated":
            size = g("Add", g("Div", g("Sub", g.constant(6), size), g.constant(4)), size)
        case "remainder":
            size = g("Add", g("Mod", g("Neg", size), g.constant(4)), g.constant(1))
    return g.with_axes("Unsqueeze", g("Cast", size, to=TensorProto.INT64), [0])


def use_sizes(g: Graph, x: str, channels: int) -> str:
    size = _size(g, x, g.pick(2, 3))
    match g.pick("slice", "pad", "expand", "reshape"):
        case "slice":
            return g("Slice", x, g("Neg", size), g.constant([_FAR]), g.constant([g.pick(2, 3)]))
        case "pad":
            return g("Pad", x, g("Concat", g.constant([0] * 7), size, axis=0))
        case "expand":
            column = g.with_axes("ReduceMean", x, [3])
            return g("Expand", column, g("Concat", g.constant([1, 1, 1]), size, axis=0))
    return g("Reshape", x, g("Concat", g.constant([0, 0]), size, g.constant([-1]), axis=0))


def project(g: Graph, x: str, channels: int) -> str:
    pixels = g("Transpose", x, perm=[0, 2, 3, 1])
    if g.pick(False, True):
        y = g("Add", g("MatMul", pixels, g.weight(channels, channels)), g.weight(channels))
    else:
        rows, swapped = g("Flatten", pixels, axis=3), g.pick(0, 1)
        y = g(
            "Gemm",
            g("Transpose", rows) if swapped else rows,
            g.weight(channels, channels),
            g.weight(*g.pick([], [1], [channels], [1, channels])),
            transA=swapped,
            transB=g.pick(0, 1),
            alpha=g.pick(None, 0.5),
            beta=g.pick(None, 0.0, 2.0),
        )
        y = g("Reshape", g("Mul", y, g.weight(channels)), g("Shape", pixels))
    return g("Transpose", y, perm=[0, 3, 1, 2])


def recur(g: Graph, x: str, channels: int) -> str:
    op, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = g.pick("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    steps = g("Transpose", g("Reshape", x, g.constant([0, 0, -1])), perm=[2, 0, 1])
    weights = [g.weight(count, 4 * gates, channels), g.weight(count, 4 * gates, 4)]
    y = g(
        op,
        steps,
        *weights,
        *[g.weight(count, 8 * gates)] * g.pick(0, 1),
        hidden_size=4,
        direction=direction,
        clip=g.pick(None, None, 0.5),
        linear_before_reset=g.pick(0, 1) if op == "GRU" else None,
    )
    return g("Transpose", y, perm=[2, 3, 1, 0])


STEPS: list[Callable[[Graph, str, int], str]] = [
    *(convolve, convolve, spread, pool, pool, resize, resize, pad, crop, normalise),
    *(activate, combine, move, use_sizes, use_sizes, project, recur),
]
