"""Writes data/torch/memory.txt: where each operator puts its results, which no schema says.

It runs the samples of PyTorch's operator database with operands in several layouts, and looks at
the storages and strides that come back. A line has an operator and one of these words:

    shares       a result can be an operand or a view of one, though the schema does not say so
    contiguous   its results are contiguous, however the operands are laid out
    elementwise  its results are laid out like the first operand
    plain        its results are contiguous if all operands are

An operator that fits none of them, or that no sample could test, has no line.
"""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

TABLE = Path(__file__).parent.parent / "data" / "torch" / "memory.txt"
SAMPLES = 120
CALLS_OF_A_KIND = 3
LARGEST = 20_000
# These work element by element, though PyTorch does not tag them so.
COPIES = {"_to_copy", "empty_like", "full_like", "ones_like", "randn_like", "zeros_like"}


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def is_elementwise(op: Any) -> bool:
    return torch.Tag.pointwise in op.tags or op._schema.name.removeprefix("aten::") in COPIES


def kind_of(argument: object) -> object:
    """What about an argument may send an operator down another path."""
    if isinstance(argument, torch.Tensor):
        return argument.dim()
    if isinstance(argument, bool | str):
        return argument
    return argument < 0 if isinstance(argument, int) else None


def has_layouts(tensor: torch.Tensor) -> bool:
    return tensor.numel() > 0 and sum(size > 1 for size in tensor.shape) > 1


def memory_order(tensor: torch.Tensor) -> list[int]:
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    return sorted(axes, key=lambda axis: -tensor.stride()[axis])


def as_contiguous(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def as_reversed(tensor: torch.Tensor) -> torch.Tensor:
    order = list(reversed(range(tensor.dim())))
    return as_contiguous(tensor.permute(order)).permute(order)


def as_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dim() < 3:
        return as_contiguous(tensor)
    return as_contiguous(tensor.movedim(1, -1)).movedim(-1, 1)


# How the first operand is laid out, and how the others are.
ARRANGEMENTS = [
    (as_contiguous, as_contiguous),
    (as_reversed, as_contiguous),
    (as_contiguous, as_reversed),
    (as_channels_last, as_channels_last),
]


def _arranged(arguments: Any, ways: Iterator[Callable[[torch.Tensor], torch.Tensor]]) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda x: next(ways)(x), arguments)


def arrangements(arguments: Any) -> Iterator[Any]:
    for first, others in ARRANGEMENTS:
        yield _arranged(arguments, itertools.chain([first], itertools.repeat(others)))


class Observer(TorchDispatchMode):
    """Repeats the calls that it sees in other layouts, and keeps the evidence for each word."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.evidence: dict[str, dict[str, set[bool]]] = collections.defaultdict(
            lambda: collections.defaultdict(set)
        )
        self.calls: collections.Counter[object] = collections.Counter()

    def __torch_dispatch__(
        self, op: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        results = op(*args, **kwargs)
        declared = op._schema.is_mutable or any(each.alias_info for each in op._schema.returns)
        if op.namespace == "aten" and not declared and kwargs.get("memory_format") is None:
            with contextlib.suppress(RuntimeError, NotImplementedError):
                self.observe(op, (args, kwargs), tensors_in(results))
        return results

    def observe(self, op: Any, arguments: Any, results: list[torch.Tensor]) -> None:
        evidence, operands = self.evidence[op._schema.name], tensors_in(arguments)
        storages = {operand.untyped_storage()._cdata for operand in operands}
        if any(result.untyped_storage()._cdata in storages for result in results):
            evidence["shares"].add(True)
            return
        kind = (op, *map(kind_of, pytree.tree_leaves(arguments)))
        if self.calls[kind] == CALLS_OF_A_KIND:
            return
        if is_elementwise(op) and results and results[0].numel() > 0:
            shape = (2, 3, *results[0].shape)
            arguments = pytree.tree_map_only(torch.Tensor, lambda x: x.expand(shape), arguments)
        elif not any(map(has_layouts, results)):
            return
        self.calls[kind] += 1
        for args, kwargs in arrangements(arguments):
            self.judge(op, tensors_in((args, kwargs)), tensors_in(op(*args, **kwargs)))

    def judge(self, op: Any, operands: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        evidence = self.evidence[op._schema.name]
        is_plain = all(operand.is_contiguous() for operand in operands)
        for result in filter(has_layouts, results):
            evidence["plain" if is_plain else "contiguous"].add(result.is_contiguous())
            if is_elementwise(op) and not is_plain and operands[0].shape == result.shape:
                evidence["elementwise"].add(memory_order(result) == memory_order(operands[0]))

    def word_for(self, name: str) -> str | None:
        evidence = self.evidence[name]
        if evidence["shares"]:
            return "shares"
        if evidence["plain"] != {True}:
            return None
        return next((w for w in ("elementwise", "contiguous") if evidence[w] == {True}), "plain")


def run_samples(info: Any, observer: Observer, mode: Callable[[], Any]) -> None:
    supported = info.supported_dtypes("cpu")
    dtype = next((t for t in (torch.float32, torch.int64, torch.complex64) if t in supported), None)
    for sample in itertools.islice(info.sample_inputs("cpu", dtype) if dtype else (), SAMPLES):
        arguments = (sample.input, sample.args, sample.kwargs)
        if any(tensor.numel() > LARGEST for tensor in tensors_in(arguments)):
            continue
        with contextlib.suppress(Exception), mode():
            first, args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, arguments)
            with observer:
                info(first, *args, **kwargs)


def table_text() -> str:
    warnings.simplefilter("ignore")
    observer = Observer()
    # In inference mode a composite operator arrives whole. Otherwise its parts do.
    for info, mode in itertools.product(op_db, (torch.inference_mode, torch.no_grad)):
        run_samples(info, observer, mode)
    words = {name: observer.word_for(name) for name in sorted(observer.evidence)}
    return "".join(f"{name} {word}\n" for name, word in words.items() if word)


if __name__ == "__main__":
    TABLE.write_text(table_text())
