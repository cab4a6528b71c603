"""The PyTorch side of a program that came from a live model."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from .._inputs.signature import Arguments, describe_arguments
from .._inputs.structure import Call, flat_outputs
from .job import Job
from .model_state import as_result, capturing, state_restored

if TYPE_CHECKING:
    from .exporting import Capture


@dataclass
class LiveSource:
    model: Any
    example: Call
    input_names: Sequence[str]
    training: bool | None
    capture: Capture | None
    job: Job
    dynamo: bool

    @functools.cached_property
    def exported_program(self) -> torch.export.ExportedProgram | None:
        """For a model that was walked, torch.export runs only when someone asks for this."""
        if self.capture:
            return self.capture.program
        is_script = isinstance(self.model, torch.jit.ScriptModule | torch.jit.ScriptFunction)
        if is_script or self.job.fallback or not self.dynamo:
            return None
        from .fallbacks import export_program

        with capturing(self.model, self.training):
            return export_program(self.job)

    def name_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments like the example's, flattened under the ONNX inputs' names."""
        values = self._arguments.flatten(args, kwargs)
        for index, example in enumerate(self.example.tensors()):
            if values[index] is None:  # a new cache
                values[index] = example.new_zeros(len(values[0]), *example.shape[1:])[..., :0, :]
        return dict(zip(self.input_names, values, strict=False))

    @functools.cached_property
    def _arguments(self) -> Arguments:
        return Arguments(describe_arguments(self.example))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        inputs = self.name_inputs(args, kwargs)
        return self.run([torch.as_tensor(value) for value in inputs.values()], ())[0]

    def run(
        self, tensors: Sequence[torch.Tensor], states: Sequence[str]
    ) -> tuple[list[torch.Tensor], dict[str | int, torch.Tensor]]:
        """The flat outputs, and the final value of each input (by position) and of `states`."""
        if isinstance(self.model, torch.export.ExportedProgram):
            from .interpret import interpret

            assert self.capture is not None
            return interpret(self.capture, tensors)
        copies = [tensor.clone() for tensor in tensors]
        args, kwargs = self.example.arguments(copies)
        with capturing(self.model, self.training), state_restored(self.model):
            with torch.jit.optimized_execution(False):
                result = self.model(*args, **kwargs)
            finals: dict[str | int, torch.Tensor] = dict(enumerate(copies))
            for name in states:
                finals[name] = as_result(operator.attrgetter(name)(self.model))
            return [as_result(value) for value in flat_outputs(result)], finals
