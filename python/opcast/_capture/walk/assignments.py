"""What a call of the model leaves in its attributes, for the next call to find."""

from __future__ import annotations

import dis
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..._errors import Note
from .. import internals
from .recorder import Recorder
from .state import Snapshot
from .tensors import Traced

_AFTER_ARITHMETIC = ("SWAP", "ROT_TWO", "BINARY_OP", "BINARY_ADD")


def _has_type_of(new: Any, old: torch.Tensor) -> bool:
    if not isinstance(new, torch.Tensor) or any(type(size) is not int for size in new.shape):
        return False
    return (new.shape, new.dtype) == (old.shape, old.dtype)


def _reads_inputs(recorder: Recorder, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_reads_inputs(recorder, item) for item in value)
    decisions = recorder.decisions
    return isinstance(value, Traced) and decisions.tape.reads(recorder.ref(value), decisions.inputs)


def _is_table(recorder: Recorder, value: Any) -> bool:
    """Whether it is a cache of what the sizes give, such as the positions' embeddings."""
    is_sized = isinstance(value, Traced) and any(type(size) is not int for size in value.ref.shape)
    return is_sized and not _reads_inputs(recorder, value)


def _uses_of(name: str, functions: Iterable[Any]) -> Iterator[str]:
    """For each function: `r` where it reads the attribute, `w` or for `+=` `u` where it sets it."""
    for code in (each.__code__ for each in functions if name in each.__code__.co_names):
        uses, previous = "", ""
        for instruction in dis.get_instructions(code):
            if instruction.argval == name and instruction.opname == "STORE_ATTR":
                uses += "u" if previous in _AFTER_ARITHMETIC else "w"
            elif instruction.argval == name and instruction.opname == "LOAD_ATTR":
                uses += "r"
            previous = instruction.opname
        yield uses


def _carries_over(recorder: Recorder, snapshot: Snapshot, name: str, old: Any, new: Any) -> bool:
    """For an attribute that held no tensor: a position that advances, or a stream's last input."""
    if type(old) in (int, float):
        uses = "".join(_uses_of(name, snapshot.functions()))
        return 0 < uses.count("u") < uses.count("r")
    return _reads_inputs(recorder, new) and any(
        uses.startswith("r") and uses.strip("r") for uses in _uses_of(name, snapshot.functions())
    )


def keep_assignments(
    recorder: Recorder, snapshot: Snapshot, modules: list[torch.nn.Module], outputs: list[Any]
) -> list[Any]:
    """Turns `self.buffer = value` into a write to the buffer, and notes other assignments."""
    real, writes, lost = recorder.real, [], []
    buffers = {id(internals.members_of(module)[1]) for module in modules}
    attributes = buffers | {id(vars(module)) for module in modules}
    for key, contents in snapshot.changes().items():
        for name, held in snapshot.saved(key).items():
            new = contents.get(name)
            if new is held or not isinstance(name, str):
                continue
            items = held if isinstance(held, tuple) else (held,)
            olds = [item for item in items if isinstance(item, torch.Tensor)]
            if olds and key in buffers and _has_type_of(new, held):
                writes.append((held, new.clone()))  # type: ignore[union-attr]
            elif any(id(old) in real.weights for old in olds):
                lost += [] if _is_table(recorder, new) else [name]
            elif not olds and key in attributes:
                lost += [name] if _carries_over(recorder, snapshot, name, held, new) else []
    for name in lost:
        message = f"the model assigns to '{name}'; the export starts from its present value"
        recorder.decisions.notes.append(Note("state", message + " on every call"))
    assigned = [each.tensor for each in real.assigned.values() if id(each.tensor) in real.names]
    writes += [(tensor, tensor.clone()) for tensor in assigned]
    if writes:
        outputs = [v.clone() if isinstance(v, torch.Tensor) else v for v in outputs]
    for old, new in writes:
        real.assigned.pop(id(old), None)
        old.copy_(new)
    return outputs
