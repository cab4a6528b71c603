"""Loads a saved model with PyTorch, to run it on the inputs of its ONNX file."""

from __future__ import annotations

import logging
import operator
import warnings
import zipfile
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch.export.pt2_archive._package import load_pt2
from torch.jit._fuser import optimized_execution
from torch.utils import _pytree as pytree

from .._capture.exporting import Capture
from .._capture.interpret import interpret
from .._capture.model_state import as_result, state_restored
from .._errors import RunError, UsageError, first_line
from .._inputs.structure import flat_outputs
from .._native import InputSpec
from .._run.sessions import to_array
from .divergence import Intermediate
from .intermediates import of_call, of_graph
from .verification import Feeds

Results = tuple[list[torch.Tensor], dict[str | int, torch.Tensor]]


def _as_tensor(array: Any, dtype: torch.dtype | None) -> torch.Tensor:
    tensor = torch.tensor(array)
    if dtype is not None and dtype.is_complex and not tensor.is_complex():
        tensor = torch.view_as_complex(tensor)
    return tensor.to(dtype or tensor.dtype)


class ExportedReference:
    def __init__(self, program: torch.export.ExportedProgram, names: Sequence[str]) -> None:
        self._capture, self._names = Capture(program), names
        self._values = self._capture.user_inputs()
        if len(self._values) != len(names):
            raise UsageError(
                f"the model takes {len(self._values)} inputs, and the ONNX file {len(names)}"
            )

    def examples(self) -> Feeds:
        leaves = pytree.tree_leaves(self._capture.program.example_inputs or ())
        tensors = [to_array(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        return (
            dict(zip(self._names, tensors, strict=True)) if len(tensors) == len(self._names) else {}
        )

    def example_shapes(self) -> dict[str, list[int | None]]:
        return {
            name: [n if isinstance(n, int) else n.node.hint for n in getattr(value, "shape", ())]
            for name, value in zip(self._names, self._values, strict=True)
        }

    def state(self, name: str) -> Any:
        return self._capture.weights()[name]

    def _tensors(self, feeds: Feeds) -> list[torch.Tensor]:
        pairs = zip(self._names, self._values, strict=True)
        return [_as_tensor(feeds[name], getattr(value, "dtype", None)) for name, value in pairs]

    def run(self, feeds: Feeds, states: Sequence[str]) -> Results:
        return interpret(self._capture, self._tensors(feeds))

    def intermediates(self, feeds: Feeds) -> list[Intermediate]:
        return of_graph(self._capture, self._tensors(feeds))


class ScriptReference:
    """`specs` are the parsed input specs; without them the ONNX inputs stand for the arguments."""

    def __init__(
        self, module: Any, method: str, names: Sequence[str], specs: Sequence[InputSpec]
    ) -> None:
        if not hasattr(module, method):
            raise UsageError(f"the model has no method '{method}'")
        self._module, self._method = module, getattr(module, method)
        self._names, self._specs = names, specs

    def examples(self) -> Feeds:
        return {}

    def example_shapes(self) -> dict[str, list[int | None]]:
        return {}

    def state(self, name: str) -> Any:
        return operator.attrgetter(name)(self._module)

    def _leaves(self, feeds: Feeds) -> tuple[deque[tuple[str, Any]], list[Any]]:
        """Each flat argument with its name, and those of them that are inputs of the file."""
        names, leaves, inputs = deque(self._names), deque[tuple[str, Any]](), []
        specs: Sequence[InputSpec | None] = self._specs
        for spec in specs or [None] * len(names):
            if spec and spec.is_fixed:
                leaves.append((spec.name, spec.value))
                continue
            if not names:
                raise UsageError("there are more input specs than the ONNX file has inputs")
            name = names.popleft()
            value = feeds.get(name)
            if value is not None:
                value = _as_tensor(value, getattr(torch, spec and spec.dtype or "", None))
            leaves.append((spec and spec.name or name, value))
            inputs.append(value)
        return leaves, inputs

    def _argument(self, kind: Any, name: str, leaves: deque[tuple[str, Any]], later: int) -> Any:
        if isinstance(kind, torch.OptionalType):
            if leaves[0][1] is None:
                return leaves.popleft()[1]
            kind = kind.getElementType()
        if isinstance(kind, torch.TupleType):
            return tuple(self._argument(part, name, leaves, later) for part in kind.elements())
        if isinstance(kind, torch.ListType | torch.DictType):
            is_list, items = isinstance(kind, torch.ListType), {}
            element = (
                kind.getElementType() if isinstance(kind, torch.ListType) else kind.getValueType()
            )
            by_name = leaves[0][0].startswith(name)
            while leaves and (leaves[0][0].startswith(name) if by_name else len(leaves) > later):
                key = leaves[0][0].removeprefix(name)[by_name:]
                items[key] = self._argument(element, name, leaves, later)
            return list(items.values()) if is_list else items
        value = leaves.popleft()[1]
        is_number = isinstance(value, torch.Tensor) and not isinstance(kind, torch.TensorType)
        return value.item() if is_number else value

    def run(self, feeds: Feeds, states: Sequence[str]) -> Results:
        leaves, inputs = self._leaves(feeds)
        parameters = self._method.schema.arguments[1:]
        arguments = [
            self._argument(parameter.type, parameter.name, leaves, len(parameters) - index - 1)
            for index, parameter in enumerate(parameters)
            if leaves
        ]
        with torch.no_grad(), optimized_execution(False), state_restored(self._module):
            outputs = flat_outputs(self._method(*arguments))
            finals: dict[str | int, torch.Tensor] = dict(enumerate(inputs))
            finals |= {name: as_result(self.state(name)) for name in states}
            return [as_result(value) for value in outputs], finals

    def intermediates(self, feeds: Feeds) -> list[Intermediate]:
        return of_call(lambda: self.run(feeds, ()))


def load_reference(
    path: str, method: str, model_name: str, names: Sequence[str], specs: Sequence[InputSpec]
) -> ExportedReference | ScriptReference:
    logging.getLogger("torch.export").setLevel(logging.CRITICAL)
    try:
        with zipfile.ZipFile(path) as archive:
            is_script = any(name.endswith("/constants.pkl") for name in archive.namelist())
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_script:
                module = torch.jit.load(file, map_location="cpu")
            elif model_name:
                program = load_pt2(file).exported_programs[model_name]
            else:
                program = torch.export.load(file)
    except Exception as error:
        raise RunError(
            f"torch {torch.__version__} cannot load {path} ({first_line(error)}); give the "
            "expected outputs with --data, or set OPCAST_PYTHON to a Python whose torch can"
        ) from error
    if is_script:
        return ScriptReference(module, method, names, specs)
    return ExportedReference(program, names)
