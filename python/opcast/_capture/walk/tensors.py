"""The tensors of a walk: those without data, and the real ones that the model brings or makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ... import _native
from .. import internals
from .decisions import Decisions, Path
from .numbers import number
from .signals import Again

# The values of a larger weight settle no decision, and nothing is computed from it in PyTorch.
_LARGEST_KNOWN = 1 << 16
_CPU = torch.device("cpu")


class Traced(torch.Tensor):
    """A tensor without data. methods.py gives it the methods that PyTorch cannot dispatch."""

    __torch_function__: Any = internals.NO_TORCH_FUNCTION

    __class__ = property(lambda _: torch.Tensor)

    recorder: Any
    ref: _native.Ref
    path: Path
    home: torch.device
    known_shape: torch.Size | None
    sources: Sequence[Entry] = ()  # the real tensors whose memory it may share

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        leaves = [leaf for each in args for leaf in (each if type(each) is list else [each])]
        recorder = next(leaf.recorder for leaf in leaves if isinstance(leaf, Traced))
        return recorder.dispatch(op, args, kwargs or {})

    def become(self, ref: _native.Ref) -> None:
        self.ref, self.path, self.known_shape = ref, self.recorder.decisions.path, None

    def sizes(self) -> torch.Size:
        if self.known_shape is None:
            sizes = [number(self.recorder.decisions, size) for size in self.ref.shape]
            for size in sizes:
                if type(size) is not int:
                    size.node.path = self.path
            self.known_shape = torch.Size(sizes)
        if self.recorder.decisions.axes:
            self.recorder.decisions.show_number()
        return self.known_shape


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def traced(recorder: Any, ref: _native.Ref, device: torch.device = _CPU) -> Traced:
    tensor: Traced = internals.tensor_without_data(Traced, getattr(torch, ref.dtype), device)
    tensor.recorder, tensor.home = recorder, device
    tensor.become(ref)
    return tensor


@dataclass
class Block:
    """The memory of real tensors."""

    maker: Path | None  # None if it is older than the walk
    is_known: bool  # its bytes are what the model would see by now
    is_written: bool = False
    weights: int = 0


@dataclass
class Entry:
    tensor: torch.Tensor  # which keeps its id and its memory from being used again
    ref: _native.Ref
    block: Block
    path: Path | None  # None for a weight
    name: str = ""
    sources: Sequence[Entry] = ()  # as for a Traced, once its `.data` has been assigned


class RealTensors:
    """What each real tensor is on the tape.

    A call on tensors whose values are known is computed as well as recorded, so that Python can
    look at the result and keep it. A weight is never written to: its values become unknown.
    """

    def __init__(
        self,
        decisions: Decisions,
        model: torch.nn.Module,
        *,
        knows_parameters: bool,
        has_state_inputs: bool,
    ) -> None:
        self._decisions = decisions
        self._knows_parameters, self._has_state_inputs = knows_parameters, has_state_inputs
        self._borrower = _native.WeightBorrower()
        self._entries: dict[int, Entry] = {}
        self._blocks: dict[int, Block] = {}
        self._kept: list[torch.Tensor] = []
        self.assigned: dict[int, Entry] = {}  # the tensors whose `.data` is another's by now
        self._data: dict[int, tuple[torch.Tensor, Entry | None]] = {}
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.weights: dict[int, Entry] = {}
        self.names: dict[int, str] = {}
        for path, module in model.named_modules():
            for table in (*internals.members_of(module), vars(module)):
                for name, value in table.items():
                    if isinstance(value, torch.Tensor):
                        self._kept.append(value)
                        self.names.setdefault(id(value), f"{path}.{name}".lstrip("."))

    def entry(self, tensor: torch.Tensor) -> Entry:
        entry = self.assigned.get(id(tensor)) or self._entries.get(id(tensor))
        if entry is not None and entry.path is not None and not entry.path.is_current:
            if not entry.block.is_known:
                self._decisions.require_current(entry.path)
            entry = None
        if entry is None:
            entry = self.weights.get(id(tensor))
        if entry is None:
            with internals.computing():
                entry = self.weights[id(tensor)] = self._add_weight(tensor)
        return entry

    def is_current(self, tensor: torch.Tensor) -> bool:
        entry = self._entries.get(id(tensor))
        return entry is None or entry.path is None or entry.path.is_current

    def _add_weight(self, tensor: torch.Tensor) -> Entry:
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if (
            tensor.layout != torch.strided
            or tensor.is_quantized
            or tensor.is_nested
            or not is_plain
        ):
            self._decisions.give_up("the model has a sparse or quantized tensor, or a subclass")
        name = self.names.get(id(tensor), "")
        if tensor.is_meta and not hasattr(tensor, "_opcast_recipe"):
            self._decisions.refuse(f"the weight '{name}' has no data", "load the weights first")
        is_known = (
            tensor.numel() <= _LARGEST_KNOWN
            and id(tensor) not in self._decisions.lessons.states
            and (self._knows_parameters or not isinstance(tensor, torch.nn.Parameter))
        )
        is_readable = is_known and not tensor.is_meta
        block = self._blocks.setdefault(internals.storage_key(tensor), Block(None, is_readable))
        if block.is_written:
            self._decisions.give_up("the model writes to memory that two of its weights share")
        block.weights += 1
        data = self._borrower.borrow(tensor.clone() if block.maker else tensor)
        ref = self._decisions.tape.add_weight(name, data, tensor.stride(), is_known)
        return Entry(tensor, ref, block, None, name)

    def add_result(self, tensor: torch.Tensor, ref: _native.Ref) -> None:
        path = self._decisions.path
        block = self._blocks.setdefault(internals.storage_key(tensor), Block(path, True))
        self._kept.append(tensor)
        self._entries[id(tensor)] = Entry(tensor, ref, block, path)

    def rebind(self, tensor: torch.Tensor, ref: _native.Ref) -> None:
        self._entries[id(tensor)].ref = ref

    def lend_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """`data` is `tensor.data`, which the model may give back."""
        self._kept.append(data)
        self._data[id(data)] = tensor, self.assigned.get(id(tensor))

    def assign_data(
        self, tensor: torch.Tensor, data: torch.Tensor, ref: _native.Ref, sources: Sequence[Entry]
    ) -> None:
        """Older views keep the memory that they have."""
        path = self._decisions.path
        owner, entry = self._data.get(id(data), (None, None))
        if owner is not tensor:
            entry = Entry(tensor, ref, Block(None, is_known=False), path, sources=sources)
        if entry is not self.assigned.get(id(tensor)):
            self._decisions.widen(path.key)
        self.assigned.pop(id(tensor), None)
        if entry is not None:
            self.assigned[id(tensor)] = entry

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """For a tensor made from Python's data, which may be the memory of a NumPy array."""
        with internals.computing():
            self._copies.append((tensor, tensor.clone()))
        return self._copies[-1][1]

    def has_changed_arrays(self) -> bool:
        return not all(a.is_meta or ((a == b) | b.isnan()).all() for a, b in self._copies)

    def may_write(self, entry: Entry) -> bool:
        """Only what this path made is written to, since another path starts without it."""
        return entry.block.maker is self._decisions.path and entry.block.weights == 0

    def mark_written(self, entry: Entry) -> None:
        block = entry.block
        block.is_known, block.is_written = False, True
        if block.weights > 1:
            self._decisions.give_up("the model writes to memory that two of its weights share")

    def changed_weights(self) -> list[Entry]:
        """Those that the model holds, in its own order."""
        entries = [self.weights[key] for key in self.names if key in self.weights]
        changed = [entry for entry in entries if entry.block.is_written]
        states = self._decisions.lessons.states
        new = {id(entry.tensor) for entry in changed} - states
        if new and self._has_state_inputs:
            states |= new  # their saved values may have settled a decision
            self._decisions.stop(Again())
        return changed
