"""The PyTorch side of a program that came from a live model."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ._capture import Capture
from ._interpret import interpret
from ._model_state import capturing, state_restored
from ._structure import Call, named_outputs


@dataclass
class LiveSource:
    model: Any
    example: Call
    input_names: Sequence[str]
    training: bool | None
    capture: Capture | None

    @property
    def exported_program(self) -> torch.export.ExportedProgram | None:
        return self.capture.program if self.capture else None

    def name_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments like the example's, flattened under the ONNX inputs' names."""
        call = Call(self.example.parameters, args, kwargs)
        given = {tree.name: tree.value for tree in call.tree.walk()}
        given |= dict(zip(call.names(), (leaf.value for leaf in call.tree.leaves()), strict=True))
        inputs = {}
        for own, name, leaf in zip(
            self.example.names(), self.input_names, self.example.tree.leaves(), strict=False
        ):
            if own in given or name in given:
                inputs[name] = given.get(own, given.get(name))
            elif own.startswith("past_key_values.") and inputs:
                batch = len(next(iter(inputs.values())))
                inputs[name] = leaf.value.new_zeros(batch, *leaf.value.shape[1:])[..., :0, :]
        return inputs

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        inputs = self.name_inputs(args, kwargs)
        return self.run([torch.as_tensor(value) for value in inputs.values()], ())[0]

    def run(
        self, tensors: Sequence[torch.Tensor], states: Sequence[str]
    ) -> tuple[list[torch.Tensor], dict[str | int, torch.Tensor]]:
        """The flat outputs, and the final value of each input (by position) and of `states`."""
        if isinstance(self.model, torch.export.ExportedProgram):
            assert self.capture is not None
            return interpret(self.capture, tensors)
        copies = [tensor.clone() for tensor in tensors]
        args, kwargs = self.example.arguments(copies)
        with capturing(self.model, self.training), state_restored(self.model):
            with torch.jit.optimized_execution(False):
                result = self.model(*args, **kwargs)
            finals: dict[str | int, torch.Tensor] = dict(enumerate(copies))
            for name in states:
                finals[name] = torch.as_tensor(operator.attrgetter(name)(self.model)).clone()
            return [torch.as_tensor(value).clone() for _, value in named_outputs(result)], finals
