"""Captures a live module with torch.export, as a function of flat tensors."""

from __future__ import annotations

import contextlib
import io
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shape_config
from torch.utils import _pytree as pytree

from .._errors import Note, Origin, Refusal, refused
from .._inputs.axes import Axes, Sizer
from .._inputs.structure import Call, Tree, result_tree
from . import internals
from .autograd import inlining
from .branches import Branch, recording_branches
from .model_state import Attributes
from .patching import muted, wrapped
from .recurrent import shapes_without_unrolling
from .source import whole_stacks


class CaptureFailed(Exception):
    """torch.export raised the error that is the cause of this one."""


@dataclass
class Capture:
    program: ExportedProgram
    prefix: str = ""  # that a wrapper put before the names of modules and weights
    result: Tree | None = None  # how the outputs are nested
    axes: Axes = field(default_factory=dict)
    branches: list[Branch] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def user_inputs(self) -> list[Any]:
        """The symbolic value of each input that capture did not fix."""
        nodes = self.program.graph.find_nodes(op="placeholder")
        specs = zip(nodes, self.program.graph_signature.input_specs, strict=True)
        return [
            node.meta["val"]
            for node, spec in specs
            if spec.kind.name == "USER_INPUT" and not hasattr(spec.arg, "value")
        ]

    def shape_env(self) -> Any:
        values = [node.meta.get("val") for node in self.program.graph.find_nodes(op="placeholder")]
        return getattr(torch._guards.detect_fake_mode(values), "shape_env", None)

    def weights(self) -> dict[str, Any]:
        return {**self.program.state_dict, **self.program.constants}


class _Flat(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, call: Call, axes: Axes) -> None:
        super().__init__()
        self.model = model
        # torch.export undoes changes to attributes, so results go into an object that it ignores.
        self.seen = _Seen(call, axes)

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        seen = self.seen
        _declare_relations(seen.axes, tensors)
        buffers = [(m._buffers, dict(m._buffers)) for m in self.model.modules() if m._buffers]
        attributes = Attributes(self.model)
        try:
            seen.result = result_tree(self._call_model(*seen.call.arguments(tensors)))
            seen.replaced = attributes.replaced_tensors()
            return _write_assigned_buffers(
                buffers, [leaf.value for leaf in seen.result.leaves()], seen
            )
        finally:
            attributes.restore()

    def _call_model(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        with contextlib.ExitStack() as stack:
            for device, dtype in self.seen.autocasts.items():
                stack.enter_context(torch.autocast(device, dtype))
            stack.enter_context(contextlib.redirect_stderr(self.seen.stderr))
            stack.enter_context(inlining(self.seen.notes))
            stack.enter_context(recording_branches(self.seen.branches))
            stack.enter_context(wrapped(math, "sqrt", _symbolic_sqrt))
            return self.model(*args, **kwargs)


def _symbolic_sqrt(original: Any) -> Any:
    """`math.sqrt(x.shape[-1])`, as attention has it, would fix that size."""

    def sqrt(x: Any) -> Any:
        is_symbolic = isinstance(x, torch.SymInt | torch.SymFloat)
        return torch.sym_float(x).__sym_sqrt__() if is_symbolic else original(x)

    return sqrt


class _Seen:
    def __init__(self, call: Call, axes: Axes) -> None:
        self.call = call
        self.axes = axes
        self.autocasts = {
            device: torch.get_autocast_dtype(device)
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        }
        self.stderr = sys.stderr  # the model's own, while the tracer's is silenced
        self.result: Tree | None = None
        self.notes: list[Note] = []
        self.branches: list[Branch] = []
        self.replaced: list[tuple[str, torch.Tensor]] = []
        self.resized_buffers: list[str] = []


def _declare_relations(axes: Axes, tensors: Sequence[torch.Tensor]) -> None:
    """Tells the tracer which sizes are equal, and their ranges."""
    sizes = [(a, tensors[p].shape[i]) for p, entry in axes.items() for i, a in entry.items()]
    first: dict[str, Any] = {}
    for axis, size in sorted(sizes, key=lambda pair: (pair[0].scale, abs(pair[0].offset))):
        base, known = first.setdefault(axis.name, (axis, size))
        if known is not size:
            torch._check(size == axis.size(base.root(known)))
        elif axis.scale > 1:
            torch._check((size - axis.offset) % axis.scale == 0)
        if axis.size(axis.low) > 2:
            torch._check(size >= axis.size(axis.low))
        if axis.high is not None and axis.high > 2:
            torch._check(size <= axis.size(axis.high))


def _write_assigned_buffers(
    buffers: list[tuple[dict[str, Any], dict[str, Any]]], outputs: list[Any], seen: _Seen
) -> tuple[Any, ...]:
    """Turns `self.buffer = value`, which capture would drop, into a write to the buffer."""
    writes = []
    for current, before in buffers:
        for name, old in before.items():
            new = current.get(name)
            if new is old or new is None or old is None:
                continue
            is_static = all(isinstance(size, int) for size in new.shape)
            if is_static and (new.shape, new.dtype) == (old.shape, old.dtype):
                writes.append((old, new.clone()))
            else:
                seen.resized_buffers.append(name)
    if writes:
        outputs = [value.clone() if isinstance(value, torch.Tensor) else value for value in outputs]
    for old, new in writes:
        old.copy_(new)
    return tuple(outputs)


@contextlib.contextmanager
def quiet_tracer() -> Iterator[None]:
    """A failed attempt logs stack traces and prints its graph, and the next one may succeed."""
    names = ("torch.fx.experimental.symbolic_shapes", "torch.fx.experimental.recording")
    with (
        muted(*names, "torch._subclasses.fake_tensor"),
        warnings.catch_warnings(),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        warnings.simplefilter("ignore")
        yield


def _without_transforms(program: ExportedProgram) -> ExportedProgram:
    """vmap and its kin are captured as calls that wrap tensors. Tracing again applies them."""
    modules = (getattr(node.target, "__module__", None) or "" for node in program.graph.nodes)
    if not any("functorch" in module for module in modules):
        return program
    with quiet_tracer(), shapes_without_unrolling(), contextlib.suppress(Exception):
        program = program.run_decompositions({})
    return program  # if that failed, the calls are refused by name


def _export(
    model: torch.nn.Module, call: Call, axes: Axes, tensors: Sequence[torch.Tensor], *, small: bool
) -> Capture:
    flat = _Flat(model, call, axes)
    # Copies, since one tensor passed twice would be captured as one input.
    inputs = tuple(t.detach().clone(memory_format=torch.contiguous_format) for t in tensors)
    shapes = tuple(dict.fromkeys(axes.get(i, ()), Dim.AUTO) for i in range(len(inputs)))
    with contextlib.ExitStack() as stack:
        for device in flat.seen.autocasts:
            stack.enter_context(torch.autocast(device, enabled=False))
        stack.enter_context(quiet_tracer())
        stack.enter_context(whole_stacks())
        stack.enter_context(shapes_without_unrolling())
        stack.enter_context(shape_config.patch(backed_size_oblivious=small))  # type: ignore[attr-defined]
        try:
            program = torch.export.export(
                flat, inputs, dynamic_shapes=(shapes,) if any(shapes) else None, strict=False
            )
        except Exception as error:
            raise CaptureFailed from error
    # The model's own parameters get their old data back if it leaves eval mode again.
    for name, weight in program.state_dict.items():
        is_parameter = isinstance(weight, torch.nn.Parameter)
        program.state_dict[name] = (
            torch.nn.Parameter(weight, weight.requires_grad) if is_parameter else weight.detach()
        )
    capture = Capture(
        _without_transforms(program), "model.", flat.seen.result, axes, flat.seen.branches
    )
    capture.notes += flat.seen.notes
    read = {id(constant) for constant in program.constants.values()}
    lost = [name for name, tensor in flat.seen.replaced if id(tensor) in read]
    for name in dict.fromkeys(lost + flat.seen.resized_buffers):
        message = f"the model assigns to '{name}'; the export starts from its present value "
        capture.notes.append(Note("state", message + "on every call"))
    return capture


def _pinned_axes(capture: Capture) -> Iterator[tuple[int, int, int]]:
    values = capture.user_inputs()
    for position, entry in capture.axes.items():
        for index in entry:
            size = values[position].shape[index]
            if isinstance(size, int) or size.node.expr.is_number:
                yield position, index, int(size)


def _where_pinned(capture: Capture, position: int, index: int) -> Origin | None:
    size = capture.user_inputs()[position].shape[index]
    symbol = None if isinstance(size, int) else internals.symbol_of(size)
    pins = [branch for branch in capture.branches if branch.pins]
    own = [branch for branch in pins if symbol in branch.condition.free_symbols]
    return next((branch.origin for branch in own + pins), None)


class AxisPinned(Exception):
    """torch.export captured the model, but with a dynamic axis fixed at the example's size."""

    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = refusals


def _require_dynamic(capture: Capture, names: Sequence[str]) -> Capture:
    refusals = {}
    for position, index, size in _pinned_axes(capture):
        axis = capture.axes[position][index]
        if not axis.may_be_static:
            refusals[axis.name] = Refusal(
                f"the axis '{axis.name}' (axis {index} of '{names[position]}') cannot stay "
                f"dynamic: the model fixes it at {size}",
                "compute with tensor sizes and avoid int(), len() and Python loops over them, or "
                "leave this axis out of the dynamic ones",
                _where_pinned(capture, position, index),
            )
    if refusals:
        raise AxisPinned(list(refusals.values()))
    pinned = {(position, index) for position, index, _ in _pinned_axes(capture)}
    capture.axes = {
        position: {i: axis for i, axis in entry.items() if (position, i) not in pinned}
        for position, entry in capture.axes.items()
    }
    return capture


def capture_module(
    model: torch.nn.Module, call: Call, sizer: Sizer, names: Sequence[str]
) -> Capture:
    """Raises CaptureFailed or AxisPinned. Use it while `capturing`.

    The tracer takes a size of 0 or 1 as fixed, so such an example is first repeated to size 2.
    """
    axes = sizer.axes
    grown = {name: 2 for name, size in sizer.example.items() if size < 2}
    if not grown:
        return _require_dynamic(_export(model, call, axes, sizer.tensors, small=False), names)
    with contextlib.suppress(CaptureFailed, AxisPinned):
        capture = _export(model, call, axes, sizer.inputs(grown), small=False)
        if not any(axes[p][i].name in grown for p, i, _ in _pinned_axes(capture)):
            return _require_dynamic(capture, names)
    return _require_dynamic(_export(model, call, axes, sizer.tensors, small=True), names)


def adopt_program(program: ExportedProgram, axes: Axes, names: Sequence[str]) -> Capture:
    """A program that the user captured. `axes` can only name what is dynamic in it."""
    outputs = [s for s in program.graph_signature.output_specs if s.kind.name == "USER_OUTPUT"]
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    leaves = [s.arg.value if hasattr(s.arg, "value") else values[s.arg.name] for s in outputs]
    nested = pytree.tree_unflatten(leaves, program.call_spec.out_spec)
    capture = Capture(_without_transforms(program), "", result_tree(nested), axes)
    try:
        return _require_dynamic(capture, names)
    except AxisPinned as pinned:
        advice = "pass dynamic_shapes to torch.export.export, or give opcast the module itself"
        raise refused(*(Refusal(each.reason, advice) for each in pinned.refusals)) from None
