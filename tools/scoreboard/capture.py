"""Turns a sample of PyTorch's operator database into an archive and its expected results."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

from .cases import DTYPES, Cache, Case, Recording, Run

_UNINITIALISED = ("empty", "new_empty")


class _LeftOutError(Exception):
    """The case says nothing about an exporter."""


class _Sample(torch.nn.Module):
    """Calls the operator, with each tensor of the sample as an input of its own."""

    def __init__(self, function: Callable[..., Any], sample: Any) -> None:
        super().__init__()
        self._function = function
        leaves, self._structure = pytree.tree_flatten(
            (sample.input, sample.args, sample.kwargs),
            is_leaf=lambda node: isinstance(node, torch.Size),
        )
        self._is_tensor = [isinstance(leaf, torch.Tensor) for leaf in leaves]
        self._others = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given, others = iter(tensors), iter(self._others)
        leaves = [next(given if is_tensor else others) for is_tensor in self._is_tensor]
        first, args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        results = pytree.tree_leaves(self._function(first, *args, **kwargs))
        return [result for result in results if result is not None]


@functools.cache
def _operators() -> dict[str, Any]:
    return {info.full_name: info for info in database.op_db}


def supported_dtypes() -> dict[str, list[str]]:
    """The real dtypes that each operator takes on the CPU."""
    return {
        name: [dtype for dtype in DTYPES if getattr(torch, dtype) in info.supported_dtypes("cpu")]
        for name, info in _operators().items()
    }


def capture(case: Case, cache: Cache) -> None:
    """Stores the case, or the reason to leave it out."""
    with _quietly(), torch.no_grad():
        try:
            recording = _record(case, cache)
        except _LeftOutError as reason:
            recording = Recording(str(reason))
    cache.store(case, recording)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    # The database seeds its random operators, which would hide that they are random.
    seeded = vars(database)["wrapper_set_seed"]
    vars(database)["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
        vars(database)["wrapper_set_seed"] = seeded


@contextlib.contextmanager
def _left_out_if_failing(reason: str) -> Iterator[None]:
    try:
        yield
    except _LeftOutError:
        raise
    except Exception as error:
        raise _LeftOutError(reason) from error


@functools.lru_cache(maxsize=1)
def _samples(op: str, dtype: str) -> list[Any]:
    torch.manual_seed(0)
    samples = list(_operators()[op].sample_inputs("cpu", getattr(torch, dtype)))
    random.Random(f"{op} {dtype}").shuffle(samples)
    return samples


def _record(case: Case, cache: Cache) -> Recording:
    if case.op.startswith(_UNINITIALISED):
        raise _LeftOutError("uninitialised")
    with _left_out_if_failing("eager PyTorch fails"):
        samples = _samples(case.op, case.dtype)
    if case.draw >= len(samples):
        raise _LeftOutError("no such sample")
    sample = samples[case.draw]
    call = (sample.input, sample.args, sample.kwargs)
    inputs = _copies([leaf for leaf in pytree.tree_leaves(call) if isinstance(leaf, torch.Tensor)])
    model = _Sample(_operators()[case.op].op, sample)
    runs = [_run(model, inputs)]

    with _left_out_if_failing("torch.export fails"):
        axes = tuple(_dynamic_axes(tensor) for tensor in inputs)
        shapes = {"tensors": axes} if case.dynamic and inputs else None
        program = torch.export.export(model, tuple(_copies(inputs)), dynamic_shapes=shapes)
        unfinished = cache.archive(case).with_suffix(f".{os.getpid()}.pt2")
        torch.export.save(program, unfinished)
    unfinished.replace(cache.archive(case))
    if case.dynamic:
        runs.append(_run_at_second_size(model, program, inputs))
    described = pytree.tree_map_only(torch.Tensor, _describe, call)
    return Recording(" ".join(str(described).split()), runs)


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def _copies(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    for tensor in tensors:
        if tensor.is_complex() or tensor.layout != torch.strided:
            raise _LeftOutError("sparse or complex")
        if tensor.dtype == torch.bfloat16:
            raise _LeftOutError("bfloat16, which NumPy cannot pass to the runtime")
    return [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]


def _run(model: _Sample, inputs: Sequence[torch.Tensor]) -> Run:
    generator = torch.get_rng_state()
    with _left_out_if_failing("eager PyTorch fails"):
        results = model(*_copies(inputs))
        outputs = [
            torch.as_tensor(result, dtype=torch.float64 if isinstance(result, float) else None)
            for result in results
        ]
    if not torch.equal(generator, torch.get_rng_state()):
        raise _LeftOutError("random")
    if not outputs:
        raise _LeftOutError("no result")
    return Run([x.numpy() for x in inputs], [x.numpy() for x in _copies(outputs)])


def _dynamic_axes(tensor: torch.Tensor) -> dict[int, Any]:
    return {axis: torch.export.Dim.AUTO for axis, size in enumerate(tensor.shape) if size > 1}


def _run_at_second_size(
    model: _Sample, program: torch.export.ExportedProgram, inputs: Sequence[torch.Tensor]
) -> Run:
    shapes = [node.meta["val"].shape for node in program.graph.find_nodes(op="placeholder")]
    shapes = shapes[len(shapes) - len(inputs) :]
    if all(str(size).isdigit() for shape in shapes for size in shape):
        raise _LeftOutError("no dynamic axis")
    for grow in (lambda size: size + 1, lambda size: size * 2):
        grown = [_grown(tensor, shape, grow) for tensor, shape in zip(inputs, shapes, strict=True)]
        with contextlib.suppress(_LeftOutError), _left_out_if_failing("guards"):
            program.module()(*_copies(grown))  # raises if the capture assumed other sizes
            return _run(model, grown)
    raise _LeftOutError("no second size fits")


def _grown(tensor: torch.Tensor, shape: Sequence[Any], grow: Callable[[int], int]) -> torch.Tensor:
    """Longer along its dynamic axes. New elements resemble the old, so that they stay valid."""
    if tensor.numel() == 0:
        pairs = zip(tensor.shape, shape, strict=True)
        return tensor.new_zeros([n if str(size).isdigit() else grow(n) for n, size in pairs])
    generator = torch.Generator().manual_seed(0)
    for axis, size in enumerate(shape):
        if str(size).isdigit():
            continue
        length = tensor.shape[axis]
        more = tensor.narrow(axis, 0, grow(length) - length)
        if tensor.is_floating_point():
            more = (more * (1 - torch.rand(more.shape, generator=generator) / 2)).to(tensor.dtype)
        elif tensor.dim() == 1 and torch.equal(tensor, tensor.sort().values):
            more = tensor[-1].expand(more.shape)  # offsets and boundaries must stay sorted
        tensor = torch.cat([tensor, more], axis)
    return tensor
