"""Reads and runs a bundle (docs/bundle-format.md) on flat values. PyTorch is optional."""

from __future__ import annotations

import functools
import json
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error, FormatError, Note, Origin, RunError, UsageError, first_line
from .providers import CPU, Providers, open_segment, resolve, shape_profile
from .segment import NOT_IN_NUMPY, Segment, Values, as_array
from .sessions import require_module

MANIFEST, CONSTANTS = "manifest.json", "constants.bin"
# What Python and NumPy raise when a manifest's fields are not as the format has them.
MALFORMED = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    SyntaxError,
)
_VERSION = 1
_SIZE_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}

# Reads and defines values. The second argument is the call's torch.device, or None for the CPU.
Step = Callable[[Values, Any], None]


def _size(expression: Any, values: Values) -> int:
    if isinstance(expression, int):
        return expression
    kind, *operands = expression
    if kind == "axis":
        return int(values[operands[0]].shape[operands[1]])
    if kind == "element":
        return int(values[operands[0]].reshape(-1)[operands[1]])
    return functools.reduce(_SIZE_FUNCTIONS[kind], (_size(each, values) for each in operands))


def _sizes_step(call: Mapping[str, Any]) -> Step:
    def run(values: Values, device: Any) -> None:
        sizes = [_size(expression, values) for expression in call["sizes"]]
        values[call["outputs"][0]] = np.array(sizes[0] if call["scalar"] else sizes, np.int64)

    return run


def _strings_in(item: Any) -> set[str]:
    if isinstance(item, dict | list):
        return set().union(*map(_strings_in, item.values() if isinstance(item, dict) else item))
    return {item} if isinstance(item, str) else set()


def _stacked(rows: list[Any], port: Mapping[str, Any]) -> Any:
    if not rows:
        return np.zeros(
            [0, *(n if isinstance(n, int) else 0 for n in port["shape"][1:])], port["dtype"]
        )
    if port["dtype"] in NOT_IN_NUMPY:
        return require_module("torch", port["dtype"]).stack(rows)
    return np.stack([as_array(row) for row in rows])


class Bundle:
    def __init__(self, folder: str | os.PathLike[str], providers: Providers) -> None:
        self.folder = Path(folder).absolute()
        self.segments: list[Segment] = []
        self._providers = resolve(providers)
        try:
            self.manifest: dict[str, Any] = json.loads((self.folder / MANIFEST).read_bytes())
            self._read()
        except Error:
            raise
        except MALFORMED as error:
            raise FormatError(f"cannot read the bundle {folder}: {first_line(error)}") from error

    def _read(self) -> None:
        manifest = self.manifest
        if manifest["format"] != "opcast-bundle" or manifest["version"] != _VERSION:
            raise FormatError(
                f"{self.folder} is no bundle of version {_VERSION}, which this opcast reads"
            )
        self.inputs: list[dict[str, Any]] = manifest["inputs"]
        self.input_names: list[str] = [port["name"] for port in self.inputs]
        self.mutated_inputs, self.states = (
            list[str](json.loads(manifest["metadata"].get(f"opcast.{key}", "[]")))
            for key in ("mutated_inputs", "states")
        )
        self.notes = [
            Note(note["kind"], note["message"], note["origin"] and Origin(**note["origin"]))
            for note in manifest["notes"]
        ]
        self._results = [port["value"] for port in manifest["outputs"]]
        self.own_output_count = len(self._results) - len(self.mutated_inputs) - len(self.states)
        self._constants = {port["name"]: self.read_tensor(port) for port in manifest["constants"]}
        self._steps = [self._step(step) for step in manifest["steps"]]
        # Any other result may be a view of a constant, which the caller must not change.
        fresh = {p["name"] for s in manifest["steps"] if s["kind"] == "onnx" for p in s["outputs"]}
        self._may_be_shared = [name not in fresh for name in self._results]
        self._dead_after: list[set[str]] = []
        live = set(self._results)
        for step in reversed(manifest["steps"]):
            self._dead_after.insert(0, _strings_in(step) - live)
            live |= self._dead_after[0]

    def read_tensor(self, port: Mapping[str, Any]) -> Any:
        dtype, path = port["dtype"], self.folder / CONSTANTS
        torch = require_module("torch", dtype) if dtype in NOT_IN_NUMPY else None
        item = np.dtype(f"i{getattr(torch, dtype).itemsize}" if torch else dtype)
        count = math.prod(map(operator.index, port["shape"]))
        if item.kind not in "biufc" or not 0 <= count * item.itemsize <= path.stat().st_size:
            raise FormatError(f"{path} does not hold the constant '{port['name']}'")
        array = np.fromfile(path, item, count, offset=port["offset"]).reshape(port["shape"])
        return torch.from_numpy(array).view(getattr(torch, dtype)) if torch else array

    def _step(self, step: Mapping[str, Any]) -> Step:
        if step["kind"] == "onnx":
            return self._segment(step)
        if step["kind"] == "torch":
            return self._in_order([self._call(call) for call in step["calls"]])
        bodies = [self._in_order([self._step(s) for s in r["steps"]]) for r in step["regions"]]
        return functools.partial(
            {"if": self._run_if, "loop": self._run_loop}[step["kind"]], step, bodies
        )

    def _segment(self, step: Mapping[str, Any]) -> Segment:
        if Path(step["file"]).name != step["file"] or not (self.folder / step["file"]).is_file():
            raise FormatError(f"the bundle {self.folder} has no file {step['file']!r}")
        example = self.manifest.get("python", {}).get("example_sizes", {})
        session = open_segment(
            str(self.folder / step["file"]),
            [(CPU, {})] if step["fallback"] else self._providers,
            shape_profile(step["inputs"], self.manifest["axes"], example),
            is_alone=len(self.manifest["steps"]) == 1,
        )
        self.segments.append(Segment(step, session))
        return self.segments[-1]

    def _call(self, call: Mapping[str, Any]) -> Step:
        if "sizes" in call:
            return _sizes_step(call)
        require_module("torch", f"a bundle that calls {call['op']}")
        from .torch_calls import TorchCall

        return TorchCall(call)

    @staticmethod
    def _in_order(steps: Sequence[Step]) -> Step:
        def run(values: Values, device: Any) -> None:
            for step in steps:
                step(values, device)

        return run

    @staticmethod
    def _run_if(step: Mapping[str, Any], bodies: list[Step], values: Values, device: Any) -> None:
        taken = 0 if values[step["inputs"][0]] else 1
        bodies[taken](values, device)
        results = [values[name] for name in step["regions"][taken]["results"]]
        values.update(zip(step["outputs"], results, strict=True))

    @staticmethod
    def _run_loop(step: Mapping[str, Any], bodies: list[Step], values: Values, device: Any) -> None:
        (region,) = step["regions"]
        count, condition, *carried = (values[name] if name else None for name in step["inputs"])
        limit, heeds_condition = math.inf if count is None else count.item(), condition is not None
        condition = condition if heeds_condition else np.array(True)
        scans: list[list[Any]] = [[] for _ in step["outputs"][len(carried) :]]
        trip = 0
        while trip < limit and (condition or not heeds_condition):
            parameters = [np.array(trip, np.int64), condition, *carried]
            values.update(zip(region["parameters"], parameters, strict=True))
            bodies[0](values, device)
            condition, *results = (values[name] for name in region["results"])
            carried = results[: len(carried)]
            for rows, row in zip(scans, results[len(carried) :], strict=True):
                rows.append(row)
            trip += 1
        stacked = map(_stacked, scans, step["ports"][len(carried) :])
        values.update(zip(step["outputs"], [*carried, *stacked], strict=True))

    def _checked(self, port: Mapping[str, Any], value: Any, sizes: dict[str, int]) -> Any:
        if "kind" in port:
            return value
        name, declared = port["name"], port["shape"]
        if isinstance(value, int | float):
            value = np.array(value, port["dtype"])
        dtype = str(getattr(value, "dtype", type(value).__name__)).removeprefix("torch.")
        if dtype != port["dtype"] or len(value.shape) != len(declared):
            actual = f"{dtype}{list(getattr(value, 'shape', ()))}"
            raise UsageError(f"the input '{name}' must be {port['dtype']}{declared}, not {actual}")
        for axis, (size, wanted) in enumerate(zip(value.shape, declared, strict=True)):
            low, high = self.manifest["axes"].get(wanted, (0, None))
            expected = sizes.setdefault(wanted, size) if isinstance(wanted, str) else wanted
            if expected not in (None, size) or size < low or (high is not None and size > high):
                allowed = (
                    f"{expected}" if expected != size else f"from {low} to {high or 'any size'}"
                )
                raise UsageError(f"axis {axis} of the input '{name}' is {size}, not {allowed}")
        return value

    def run(self, inputs: Sequence[Any], device: Any = None) -> list[Any]:
        """All outputs, with the new values of the mutated inputs and the states last."""
        if len(inputs) != len(self.inputs):
            raise UsageError(f"the model takes {len(self.inputs)} inputs, but got {len(inputs)}")
        values, sizes = dict(self._constants), dict[str, int]()
        for port, value in zip(self.inputs, inputs, strict=True):
            values[port["name"]] = self._checked(port, value, sizes)
        try:
            for step, dead in zip(self._steps, self._dead_after, strict=True):
                step(values, device)
                for name in dead & values.keys():
                    del values[name]
            results = [values[name] for name in self._results]
        except (LookupError, TypeError, ArithmeticError) as error:
            raise RunError(f"the bundle cannot run: {first_line(error)}") from error
        return [
            _copy(r) if is_shared else r
            for r, is_shared in zip(results, self._may_be_shared, strict=True)
        ]


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(item) for item in value]
    if value is None:
        return None
    return value.copy() if isinstance(value, np.ndarray) else value.detach().clone()
