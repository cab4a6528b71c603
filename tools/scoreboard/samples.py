"""Turns a sample of PyTorch's operator database into a model, its inputs and its results."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

from .cases import DTYPES, Case, Run

_UNINITIALISED = ("empty", "new_empty")


class LeftOutError(Exception):
    """The case says nothing about an exporter."""


class Sample(torch.nn.Module):
    """Calls the operator, with each tensor of the sample as an input of its own.

    With `tells_sizes`, the results are followed by their sizes as the model's Python sees them.
    """

    def __init__(self, case: Case, *, tells_sizes: bool = False) -> None:
        super().__init__()
        call = _call_of(case)
        self._function, self._tells_sizes = _operators()[case.op].op, tells_sizes
        leaves, self._structure = pytree.tree_flatten(
            call, is_leaf=lambda node: isinstance(node, torch.Size)
        )
        self._is_tensor = [isinstance(leaf, torch.Tensor) for leaf in leaves]
        self._others = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
        self._inputs = copies([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
        self.text = " ".join(str(pytree.tree_map_only(torch.Tensor, _describe, call)).split())
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given, others = iter(tensors), iter(self._others)
        leaves = [next(given if is_tensor else others) for is_tensor in self._is_tensor]
        first, args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        results = pytree.tree_leaves(self._function(first, *args, **kwargs))
        if self._tells_sizes:
            results += [size for y in results if isinstance(y, torch.Tensor) for size in y.shape]
        return [result for result in results if result is not None]

    def example(self) -> tuple[torch.Tensor, ...]:
        return tuple(copies(self._inputs))

    def automatic_axes(self) -> dict[str, Any] | None:
        """For `dynamic_shapes`: each axis longer than 1 is dynamic if it can be."""
        axes = tuple(
            {axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size > 1}
            for x in self._inputs
        )
        return {"tensors": axes} if axes else None

    def results(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        """With numbers as tensors, as a file gives them."""
        return [
            torch.as_tensor(y, dtype=torch.float64 if isinstance(y, float) else None)
            for y in self(*inputs)
        ]

    def run(self, inputs: Sequence[torch.Tensor]) -> Run:
        generator = torch.get_rng_state()
        with left_out_if_failing("eager PyTorch fails"):
            outputs = self.results(*copies(inputs))
        if not torch.equal(generator, torch.get_rng_state()):
            raise LeftOutError("random")
        if not outputs:
            raise LeftOutError("no result")
        return Run([x.numpy() for x in inputs], [x.numpy() for x in copies(outputs)])

    def run_at_second_size(
        self, shapes: Sequence[Sequence[Any]], guard: Callable[..., Any] = lambda *_: None
    ) -> Run:
        """Grows each axis whose size in `shapes` is no number. `guard` raises to reject a size."""
        if all(_is_fixed(size) for shape in shapes for size in shape):
            raise LeftOutError("no dynamic axis")
        for grow in (lambda size: size + 1, lambda size: size * 2):
            grown = [_grown(x, shape, grow) for x, shape in zip(self._inputs, shapes, strict=True)]
            with contextlib.suppress(LeftOutError), left_out_if_failing("guards"):
                guard(*copies(grown))
                return self.run(grown)
        raise LeftOutError("no second size fits")


@functools.cache
def _operators() -> dict[str, Any]:
    return {info.full_name: info for info in database.op_db}


def supported_dtypes() -> dict[str, list[str]]:
    """The real dtypes that each operator takes on the CPU."""
    return {
        name: [dtype for dtype in DTYPES if getattr(torch, dtype) in info.supported_dtypes("cpu")]
        for name, info in _operators().items()
    }


@contextlib.contextmanager
def sampling() -> Iterator[None]:
    """Use a Sample within this. PyTorch is then quiet, and random operators look random."""
    seeded = vars(database)["wrapper_set_seed"]
    vars(database)["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
        vars(database)["wrapper_set_seed"] = seeded


@contextlib.contextmanager
def left_out_if_failing(reason: str) -> Iterator[None]:
    try:
        yield
    except LeftOutError:
        raise
    except Exception as error:
        raise LeftOutError(reason) from error


@functools.lru_cache(maxsize=1)
def _samples(op: str, dtype: str) -> list[Any]:
    torch.manual_seed(0)
    # Not `sample_inputs`, which takes far longer as it searches the stack for a running test.
    info = _operators()[op]
    samples = list(info.sample_inputs_func(info, "cpu", getattr(torch, dtype), False))
    random.Random(f"{op} {dtype}").shuffle(samples)
    return samples


def _call_of(case: Case) -> tuple[Any, Any, Any]:
    if case.op.startswith(_UNINITIALISED):
        raise LeftOutError("uninitialised")
    with left_out_if_failing("eager PyTorch fails"):
        samples = _samples(case.op, case.dtype)
    if case.draw >= len(samples):
        raise LeftOutError("no such sample")
    sample = samples[case.draw]
    return sample.input, sample.args, sample.kwargs


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def copies(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    for tensor in tensors:
        if tensor.is_complex() or tensor.layout != torch.strided:
            raise LeftOutError("sparse or complex")
        if tensor.dtype == torch.bfloat16:
            raise LeftOutError("bfloat16, which NumPy cannot pass to the runtime")
    return [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]


def _is_fixed(size: Any) -> bool:
    return str(size).isdigit()


def _grown(tensor: torch.Tensor, shape: Sequence[Any], grow: Callable[[int], int]) -> torch.Tensor:
    """Longer along its dynamic axes. New elements resemble the old, so that they stay valid."""
    if tensor.numel() == 0:
        pairs = zip(tensor.shape, shape, strict=True)
        return tensor.new_zeros([n if _is_fixed(size) else grow(n) for n, size in pairs])
    generator = torch.Generator().manual_seed(0)
    for axis, size in enumerate(shape):
        if _is_fixed(size):
            continue
        length = tensor.shape[axis]
        more = tensor.narrow(axis, 0, grow(length) - length)
        if tensor.is_floating_point():
            more = (more * (1 - torch.rand(more.shape, generator=generator) / 2)).to(tensor.dtype)
        elif tensor.dim() == 1 and torch.equal(tensor, tensor.sort().values):
            more = tensor[-1].expand(more.shape)  # offsets and boundaries must stay sorted
        tensor = torch.cat([tensor, more], axis)
    return tensor
