"""onnxruntime's execution providers, and sessions that really use them."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._errors import RunError, UsageError, first_line
from .sessions import installed_target, require_module

Provider = tuple[str, dict[str, Any]]
Providers = str | Sequence[str | tuple[str, Mapping[str, Any]]] | None

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
OPENVINO = "OpenVINOExecutionProvider"
_BY_SHORT_NAME = {"cpu": CPU, "cuda": CUDA, "tensorrt": TENSORRT, "openvino": OPENVINO}
_TARGETS = {TENSORRT: "tensorrt", OPENVINO: "openvino"}

_ARITHMETIC: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
}


def resolve(providers: Providers) -> list[Provider]:
    available = require_module("onnxruntime", "running a model").get_available_providers()
    resolved = []
    for entry in [providers] if isinstance(providers, str) else providers or [CPU]:
        name, options = (entry, {}) if isinstance(entry, str) else entry
        name = _BY_SHORT_NAME.get(name.lower(), name)
        if name not in available:
            raise UsageError(
                f"this onnxruntime has no provider {name}, only {', '.join(available)}"
            )
        resolved.append((name, dict(options)))
    return resolved


def target_of(providers: Sequence[Provider]) -> str:
    """Other providers hand the nodes that they lack to the CPU's."""
    return _TARGETS.get(providers[0][0], installed_target())


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> int:
    """Raises KeyError for anything that may not grow with the sizes."""
    if isinstance(node, ast.Constant):
        return int(str(node.value))
    if isinstance(node, ast.Name):
        return sizes[node.id]
    if isinstance(node, ast.BinOp):
        operands, name = [node.left, node.right], type(node.op).__name__
    elif isinstance(node, ast.Call):
        operands, name = node.args, getattr(node.func, "id", "")
    else:
        raise KeyError(node)
    return _ARITHMETIC[name](*(_evaluate(operand, sizes) for operand in operands))


def shape_profile(
    ports: Sequence[Mapping[str, Any]],
    ranges: Mapping[str, Sequence[int | None]],
    example: Mapping[str, int],
) -> dict[str, str]:
    """TensorRT's options for these inputs. Without bounds for all it builds as shapes arrive."""
    bounded = {name: (max(low or 0, 1), high) for name, (low, high) in ranges.items() if high}
    points = {
        "min": {name: low for name, (low, _) in bounded.items()},
        "opt": {n: min(max(example.get(n, high), low), high) for n, (low, high) in bounded.items()},
        "max": {name: high for name, (_, high) in bounded.items()},
    }
    shapes: dict[str, list[str]] = {point: [] for point in points}
    for port in ports:
        # For a tensor that holds sizes, the provider wants its values in the place of its shape.
        given, name = port.get("values", port["shape"]), port.get("file_name", port["name"])
        if "values" not in port and all(isinstance(size, int) for size in given):
            if port.get("dtype", "").startswith("int") and math.prod(given) == 1:
                return {}  # It may be a size too, and nothing bounds it.
            continue
        if {",", ":"} & set(name):
            return {}  # The options' syntax has no way to quote a name.
        try:
            terms = [ast.parse(str(size), mode="eval").body for size in given]
            ordered = [sorted(_evaluate(t, sizes) for sizes in points.values()) for t in terms]
        except (KeyError, SyntaxError, ValueError, ArithmeticError):
            return {}
        for point, shape in zip(points, zip(*ordered, strict=True), strict=True):
            shapes[point].append(f"{name}:{'x'.join(map(str, shape))}")
    return {f"trt_profile_{point}_shapes": ",".join(s) for point, s in shapes.items() if s}


def open_segment(
    path: str, providers: Sequence[Provider], profile: Mapping[str, str], *, is_alone: bool
) -> Any:
    runtime = require_module("onnxruntime", "running a model")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # failures come back as exceptions
    if not is_alone:
        # Otherwise this session's threads spin on while the next step needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
    configured = [(n, {**profile, **given} if n == TENSORRT else given) for n, given in providers]
    try:
        session = runtime.InferenceSession(path, options, providers=configured)
    except Exception as error:
        raise RunError(f"onnxruntime cannot load {path}: {first_line(error)}") from error
    session.disable_fallback()
    if missing := {name for name, _ in providers} - set(session.get_providers()):
        raise RunError(f"onnxruntime could not start the provider {min(missing)}")
    return session
