"""Runs and captures the user's model without leaving a trace on it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._inputs.structure import Call, flat_outputs
from .._lock import CAPTURE_LOCK
from . import internals


def _modules(model: Any) -> list[torch.nn.Module]:
    return list(model.modules()) if isinstance(model, torch.nn.Module) else []


class Attributes:
    """What the attributes of each module referred to at one moment."""

    def __init__(self, model: Any) -> None:
        self._containers: list[tuple[Any, Any]] = []
        for module in _modules(model):
            if not isinstance(module, torch.jit.ScriptModule):
                members = [vars(module), *vars(module).values()]
                self._containers += [(m, m.copy()) for m in members if type(m) in (dict, list)]

    def replaced_tensors(self) -> list[tuple[str, torch.Tensor]]:
        """The tensors that an attribute held then and holds no longer."""
        return [
            (name, value)
            for container, saved in self._containers
            if isinstance(saved, dict)
            for name, held in saved.items()
            if container.get(name) is not held
            for value in (held if isinstance(held, tuple) else (held,))
            if isinstance(value, torch.Tensor)
        ]

    def restore(self) -> None:
        for container, saved in self._containers:
            if isinstance(container, list):
                container[:] = saved
                continue
            # Never emptied, since another thread may be running the model.
            for key in container.keys() - saved.keys():
                del container[key]
            container.update(saved)


@contextlib.contextmanager
def capturing(model: Any, training: bool | None, *, is_export: bool = True) -> Iterator[None]:
    """Sets the model's mode (None keeps it), whatever the caller's grad mode is.

    `is_export` is what `torch.onnx.is_in_onnx_export()` tells the model.
    """
    with (
        CAPTURE_LOCK,
        torch.inference_mode(False),
        torch.no_grad(),
        internals.exporting_to_onnx(is_export),
        _in_mode(model, training),
    ):
        fast_attention = torch.backends.mha.get_fastpath_enabled()
        try:
            # The fused kernels have no ONNX form, and return other values at padded positions.
            torch.backends.mha.set_fastpath_enabled(False)
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_attention)


@contextlib.contextmanager
def _in_mode(model: Any, training: bool | None) -> Iterator[None]:
    """A module's own `train` may change its weights, as LoRA's does, so it is given copies."""
    modes = [(m, m.training) for m in _modules(model) if hasattr(m, "training")]
    if training is None or all(mode == training for _, mode in modes):
        yield
        return
    attributes = Attributes(model)
    own = [module for module, _ in modes if type(module).train is not torch.nn.Module.train]
    tensors = {t for m in own for t in (*m.parameters(), *m.buffers()) if not t.is_meta}
    originals = [(tensor, tensor.data, tensor.requires_grad) for tensor in tensors]
    try:
        for tensor, data, _ in originals:
            tensor.data = data.clone()
        # The module of an ExportedProgram has its mode in its graph, and refuses to change it.
        with contextlib.suppress(NotImplementedError):
            model.train(training)
        yield
    finally:
        attributes.restore()
        for tensor, data, requires_grad in originals:
            tensor.data, tensor.requires_grad = data, requires_grad
        for module, mode in modes:
            module.training = mode


def _members(module: torch.nn.Module) -> list[tuple[str, Any]]:
    """What a call may change. Of the parameters, that is only an embedding with `max_norm`."""
    if isinstance(module, torch.jit.ScriptModule):
        members = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
        kinds = (torch.Tensor, int, float, list, dict, tuple, type(None))
        own = module._parameters
        return [(name, v) for name, v in members if isinstance(v, kinds) and name not in own]
    renormalised = module._parameters if getattr(module, "max_norm", None) else {}
    return [*module._buffers.items(), *vars(module).items(), *renormalised.items()]


@contextlib.contextmanager
def state_restored(model: Any) -> Iterator[None]:
    """Undoes what running the model does to its attributes and its buffers."""
    attributes = Attributes(model)
    members = [(module, *member) for module in _modules(model) for member in _members(module)]
    copies = [
        (value, value.detach().clone())
        for _, _, value in members
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta
    ]
    try:
        yield
    finally:
        attributes.restore()
        for module, name, value in members:
            if isinstance(module, torch.jit.ScriptModule):
                module._c.setattr(name, value)
        for value, saved in copies:
            if value.shape != saved.shape:
                value.data = saved
            elif not value.is_inference() and not torch.equal(value, saved):
                value.data.copy_(saved)


def as_result(value: Any) -> torch.Tensor:
    """A copy of an output, or a Python number in the type that an export gives it."""
    return torch.as_tensor(value, dtype=torch.float64 if type(value) is float else None).clone()


def run_eagerly(model: Any, call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The flattened outputs of the model on copies of `tensors`. Use it while `capturing`."""
    args, kwargs = call.arguments([tensor.clone() for tensor in tensors])
    with state_restored(model):
        return list(map(as_result, flat_outputs(model(*args, **kwargs))))
