"""Hands a live ScriptModule or ScriptFunction to the native TorchScript reader."""

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .. import _native
from .._errors import Note, UnsupportedError, UsageError
from .._inputs.axes import Axis
from .._inputs.structure import Tree
from .._options import CompileOptions
from .job import Compiler, Job, T

# Smaller tensors cost less to copy into the archive than to hand over one by one.
_SMALLEST_BORROWED = 1024


class _Stripper:
    """Copies a module tree, with one stored element in place of each large tensor."""

    def __init__(self) -> None:
        self.weights: dict[str, torch.Tensor] = {}
        self._placeholders: dict[tuple[Any, ...], torch.Tensor] = {}

    def module(self, original: Any, prefix: str) -> Any:
        # __getstate__ may compute with the weights, so it has to see the real ones.
        if original._has_method("__getstate__"):
            return original
        stripped = copy.copy(original)
        for name, child in torch._C.ModuleDict(original).items():
            stripped.setattr(name, self.module(child, f"{prefix}{name}."))
        tables: list[Any] = [torch._C.ParameterDict(original), torch._C.BufferDict(original)]
        for members in tables:
            for name, tensor in members.items():
                if _can_borrow(tensor):
                    stripped.setattr(name, self._placeholder(tensor, prefix + name))
        return stripped

    def _placeholder(self, tensor: torch.Tensor, path: str) -> torch.Tensor:
        self.weights[path] = tensor.detach()
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape)
        if key not in self._placeholders:
            self._placeholders[key] = torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
        return self._placeholders[key]


def _can_borrow(tensor: Any) -> bool:
    """A part of a larger storage stays in the archive, which records what shares that memory."""
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_meta or tensor.is_complex())
        and tensor.numel() >= _SMALLEST_BORROWED
        and tensor.is_contiguous()
        and tensor.untyped_storage().nbytes() == tensor.nbytes
    )


def _without_defaults(model: Any, given: Collection[str]) -> Any:
    """The model as one function of only the given arguments."""
    is_module = isinstance(model, torch.jit.ScriptModule)
    method: Any = torch._C._freeze_module(model._c)._get_method("forward") if is_module else model
    graph = method.inlined_graph.copy()
    graph.setInsertPoint(next(graph.nodes(), graph.return_node()))
    inputs = list(zip(method.schema.arguments, graph.inputs(), strict=True))
    for position, (argument, value) in reversed(list(enumerate(inputs))):
        if argument.name in given:
            value.setDebugName(argument.name)
            continue
        if (
            value.uses()
            and argument.default_value is None
            and not argument.type.str().endswith("?")
        ):
            raise RuntimeError(f"it needs '{argument.name}', whose default is an undefined Tensor")
        value.replaceAllUsesWith(graph.insertConstant(argument.default_value))
        graph.eraseInput(position)
    return torch._C._create_function_from_graph("forward", graph)


def serialise(model: Any, given: Collection[str]) -> tuple[bytes, dict[str, torch.Tensor]]:
    """The model's archive, and by their paths the weights that it has only placeholders for."""
    stripper = _Stripper()
    is_module = isinstance(model, torch.jit.ScriptModule)
    advice = ""
    try:
        try:
            saved = stripper.module(model._c, "") if is_module else model
            return saved.save_to_buffer(), stripper.weights
        except RuntimeError as error:
            # TorchScript takes `mask=None` for a Tensor, and then cannot print that default.
            if "undefined Tensor" not in str(error):
                raise
            advice = "; annotate each argument whose default is None as Optional[Tensor]"
            return _without_defaults(model, given).save_to_buffer(), {}
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise UsageError(f"the model is not pure TorchScript: {reason}{advice}") from error


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}", item)
    elif isinstance(value, tuple | list):
        for key, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from _leaves(f"{path}.{key}", item)
    else:
        yield path, value


def input_specs(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    """The tensors, numbers and Nones of a call, under the names that the reader expects."""
    is_module = isinstance(model, torch.jit.ScriptModule)
    if is_module and not model._c._has_method("forward"):
        raise UsageError("the module has no compiled forward method")
    schema = model._c._get_method("forward").schema if is_module else model.schema
    names = [argument.name for argument in schema.arguments[int(is_module) :]]
    if len(args) > len(names) or not set(kwargs) <= set(names[len(args) :]):
        raise UsageError(
            f"the example inputs do not fit the model's arguments ({', '.join(names)})"
        )
    if len(set(names)) < len(names):  # a trace names several arguments `input`
        return [("", value) for _, value in _leaves("", args)]
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    return [leaf for name in names if name in given for leaf in _leaves(name, given[name])]


@dataclass
class PreparedScript:
    archive: bytes
    weights: dict[str, torch.Tensor]
    example_sizes: dict[str, int]
    strided_inputs: dict[int, tuple[list[int], list[int]]]
    options: CompileOptions
    notes: list[Note]
    result: Tree | None
    capture: None = None

    def compile(self, compiler: Compiler[T]) -> T:
        def attempt(example_sizes: dict[str, int] | None) -> T:
            model = _native.script_model(
                self.archive, self.weights, example_sizes, self.strided_inputs
            )
            return compiler(model, self.options, self.notes)

        with contextlib.suppress(UnsupportedError):
            return attempt(None)
        # With their types, which PyTorch is now asked for, refused calls can fall back or through.
        return attempt(self.example_sizes)


def _spec(value: Any, axes: dict[int, Axis]) -> str:
    if value is None:
        return "none"
    if not isinstance(value, torch.Tensor):
        return f"{type(value).__name__}={str(value).lower()}"

    def word(axis: Axis) -> str:
        text = axis.name if axis.size(2) == 2 else f"{axis.name}_x{axis.scale}_{axis.offset}"
        # Escaped, no name can be taken for a size or for a part of the spec's syntax.
        return "".join(f"%{byte:02x}" for byte in text.encode())

    sizes = [word(axes[i]) if i in axes else str(size) for i, size in enumerate(value.shape)]
    return f"{str(value.dtype).removeprefix('torch.')}[{','.join(sizes)}]"


def prepare_script(
    job: Job, module: Any, call: tuple[Any, Any], result: Tree | None, notes: list[Note]
) -> PreparedScript:
    specs, strided, position = [], {}, 0
    for place, (name, value) in enumerate(input_specs(module, *call)):
        if isinstance(value, torch.Tensor) and not value.is_contiguous():
            strided[place] = list(value.shape), list(value.stride())
        specs.append(f"{name}:{_spec(value, job.sizer.axes.get(position, {}))}")
        position += isinstance(value, torch.Tensor)
    given = {spec.partition(":")[0].partition(".")[0] for spec in specs}
    nodes = job.translations.nodes_by_op()
    options = replace(job.options_for(result), inputs=specs, custom_nodes=nodes)
    return PreparedScript(
        *serialise(module, given), dict(job.sizer.example), strided, options, notes, result
    )
