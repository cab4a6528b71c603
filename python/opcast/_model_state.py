"""Runs and captures the user's model without leaving a trace on it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ._structure import Call, flat_outputs

# PyTorch's tracers patch classes and keep their state in globals, so one thread captures at a time.
CAPTURE_LOCK = threading.RLock()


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
def capturing(model: Any, training: bool | None) -> Iterator[None]:
    """Sets the model's mode (None keeps it), whatever the caller's grad mode is."""
    with CAPTURE_LOCK, torch.inference_mode(False), torch.no_grad():
        modes = [(m, m.training) for m in _modules(model) if hasattr(m, "training")]
        fast_attention = torch.backends.mha.get_fastpath_enabled()
        try:
            # The fused kernels have no ONNX form, and return other values at padded positions.
            torch.backends.mha.set_fastpath_enabled(False)
            if training is not None and any(mode != training for _, mode in modes):
                _set_mode(model, training)
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_attention)
            if any(module.training != mode for module, mode in modes):
                _set_mode(model, modes[0][1])
                for module, mode in modes:
                    module.training = mode


def _set_mode(model: torch.nn.Module, training: bool) -> None:
    # The module of an ExportedProgram has its mode in its graph, and refuses to change it.
    with contextlib.suppress(NotImplementedError):
        model.train(training)


@contextlib.contextmanager
def state_restored(model: Any) -> Iterator[None]:
    """Undoes what running the model does to its attributes, its buffers and the random state."""
    attributes = Attributes(model)
    held = [
        (module, name, value, value.clone())
        for module in _modules(model)
        for name, value in (*module._buffers.items(), *vars(module).items())
        if isinstance(value, torch.Tensor) and not value.is_inference()
    ]
    versions = [value._version for _, _, value, _ in held]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        attributes.restore()
        for (module, name, value, saved), version in zip(held, versions, strict=True):
            if isinstance(module, torch.jit.ScriptModule):
                setattr(module, name, value)
            # Batch normalisation updates its statistics without counting a new version.
            if value._version != version or not (value.is_sparse or torch.equal(value, saved)):
                value.data = saved if value.shape != saved.shape else value.data.copy_(saved)


def run_eagerly(model: Any, call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The flattened outputs of the model on copies of `tensors`. Use it while `capturing`."""
    args, kwargs = call.arguments([tensor.clone() for tensor in tensors])
    with state_restored(model):
        return [torch.as_tensor(v).clone() for v in flat_outputs(model(*args, **kwargs))]
