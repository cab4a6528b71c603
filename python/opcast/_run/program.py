"""The result of an export or a conversion."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, Protocol

from .. import _native
from .._errors import PACKAGE_FOLDER, ExportWarning, Note, UsageError
from .._lock import CAPTURE_LOCK
from .._options import WriteOptions
from . import sessions

if TYPE_CHECKING:
    import onnx
    import torch

Destination = str | os.PathLike[str] | IO[bytes]


class Source(Protocol):
    """The live model that a program came from."""

    @property
    def exported_program(self) -> torch.export.ExportedProgram | None: ...

    def name_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]: ...

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]: ...


class Program:
    """A compiled model that can be saved and run, like `torch.onnx.ONNXProgram`.

    It refers to the weights where they are, so save it before you change them.
    """

    def __init__(
        self,
        compiled: _native.Compiled,
        options: WriteOptions,
        source: Source | None = None,
        file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._file = os.fsencode(os.path.abspath(file)) if file else None
        self._compiled = compiled
        self._options = options
        self._source = source
        self._session: Any = None
        self.notes: list[Note] = compiled.notes()

    @property
    def opset_version(self) -> int:
        return self._compiled.opset

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self._compiled.inputs()]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self._compiled.outputs()]

    @property
    def weight_error(self) -> float | None:
        """The relative L2 error of the weights that were rounded, once they have been written."""
        return self._compiled.weight_error()

    @property
    def exported_program(self) -> torch.export.ExportedProgram | None:
        """What torch.export captured, if it was used."""
        return self._source.exported_program if self._source else None

    @property
    def model_proto(self) -> onnx.ModelProto:
        """A new ModelProto, with the weights inside."""
        library = sessions.require_module("onnx", "model_proto")
        with self._as_loadable(self._options) as model:
            load = library.load_from_string if isinstance(model, bytes) else library.load
            proto: onnx.ModelProto = load(model)
            return proto

    def save(
        self,
        destination: Destination,
        *,
        include_initializers: bool | None = None,
        keep_initializers_as_inputs: bool | None = None,
        external_data: bool | None = None,
    ) -> None:
        """Writes to a path or a binary buffer. What is left unset stays as it was on export."""
        changes: dict[str, Any] = {
            "export_params": include_initializers,
            "keep_initializers_as_inputs": keep_initializers_as_inputs,
            "external_data": external_data,
        }
        options = replace(self._options, **{k: v for k, v in changes.items() if v is not None})
        if isinstance(destination, str | bytes | os.PathLike):
            if self._file and os.path.exists(self._file):
                _native.protect_inputs(self._file, os.fsencode(destination))
            self._compiled.save(os.fsencode(destination), options)
        elif hasattr(destination, "write"):
            if options.external_data:
                warn("external_data has no effect on a buffer, which always holds the weights")
            remaining = memoryview(self._compiled.serialize(options))
            while remaining:  # an unbuffered file may take only a part
                remaining = remaining[destination.write(remaining) or len(remaining) :]
        else:
            raise UsageError(f"cannot save to {destination!r}: it is no path and no binary buffer")

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs on onnxruntime. The flat outputs are tensors if the inputs are, else arrays."""
        names = self.input_names
        is_flat = all(hasattr(value, "dtype") for value in (*args, *kwargs.values()))
        if self._source and not (is_flat and set(names[len(args) :]) == kwargs.keys()):
            inputs = self._source.name_inputs(args, kwargs)
        elif len(args) > len(names):
            raise UsageError(f"the model takes {len(names)} inputs, but got {len(args)}")
        else:
            inputs = dict(zip(names, args, strict=False)) | kwargs
        if self._session is None:
            self.initialize_inference_session()
        outputs = sessions.run(self._session, inputs)
        if any(map(sessions.is_tensor, inputs.values())) or (self._source and not inputs):
            return tuple(map(_to_tensor, outputs, self._session.get_outputs()))
        return tuple(outputs)

    def call_reference(self, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        """Runs the PyTorch model, and flattens its outputs in the same way."""
        if self._source is None:
            raise UsageError("a converted archive has no PyTorch model to run")
        return self._source.call(args, kwargs)

    def initialize_inference_session(
        self, initializer: Callable[[str | bytes], Any] = sessions.open_session
    ) -> None:
        """Makes the session that calls use. `initializer` gets the model's bytes or its path."""
        with self._as_loadable(self._runnable_options()) as model:
            self._session = initializer(model)

    def release(self) -> None:
        """Frees the session."""
        self._session = None

    def optimize(self) -> None:
        """Does nothing, since optimising is a part of compiling."""

    def __repr__(self) -> str:
        def ports(described: Sequence[_native.Port]) -> str:
            return ", ".join(
                f"{port.name}:{port.dtype}"
                f"[{','.join('?' if size is None else str(size) for size in port.shape)}]"
                for port in described
            )

        inputs, outputs = ports(self._compiled.inputs()), ports(self._compiled.outputs())
        return f"<opcast.Program at opset {self.opset_version}: ({inputs}) -> ({outputs})>"

    def _runnable_options(self) -> WriteOptions:
        return replace(self._options, export_params=True)

    @contextlib.contextmanager
    def _as_loadable(self, options: WriteOptions) -> Iterator[str | bytes]:
        """The model's bytes or, past protobuf's limit, the path of a temporary copy."""
        try:
            content = self._compiled.serialize(options)
        except UsageError:
            content = None
        if content is not None:
            yield content
            return
        with tempfile.TemporaryDirectory(prefix="opcast-") as folder:
            path = os.path.join(folder, "model.onnx")
            self._compiled.save(os.fsencode(path), replace(options, external_data=True))
            yield path


def _to_tensor(output: Any, port: Any) -> Any:
    if isinstance(output, list):
        return [_to_tensor(item, port) for item in output]
    if output is None:
        return None
    library = sys.modules["torch"]
    return library.from_numpy(output).to(getattr(library, sessions.element_type(port)))


def warn(message: str) -> None:
    """Warns at the first line outside opcast."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    with CAPTURE_LOCK:  # a capture on another thread silences all warnings
        warnings.warn(message, ExportWarning, stacklevel=level)


def warn_of_notes(program: Program) -> None:
    for note in program.notes:
        warn(str(note))
