"""Runs an original ONNX file in onnxruntime, on the inputs of the file that was made from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import Origin, RunError, UsageError
from .._native import InputSpec
from .._run import sessions
from .._run.compare import compare
from .divergence import Intermediate, _all_tensors
from .verification import Feeds, Results


def _as_original_input(value: Any, port: Any) -> Any:
    """Undoes a narrower type, such as that of `--int32`."""
    dtype = sessions.element_type(port)
    return value.astype(dtype) if hasattr(value, "astype") and dtype != "bfloat16" else value


class OnnxReference:
    """`names` are the inputs of the new file, and `specs` those that it was made with."""

    def __init__(self, path: str, names: Sequence[str], specs: Sequence[InputSpec]) -> None:
        self._path, self._session = path, sessions.open_session(path)
        required = [port.name for port in self._session.get_inputs()]
        ports = (*self._session.get_inputs(), *self._session.get_overridable_initializers())
        self._ports = {port.name: port for port in ports}
        by_name = all(spec.name in self._ports for spec in specs)
        specified = [spec.name for spec in specs] if by_name else required
        self._fixed = {
            name: np.full([1] * len(self._ports[name].shape), spec.value)
            for name, spec in zip(specified, specs, strict=False)
            if spec.is_fixed
        }
        free = [name for name in required if name not in self._fixed]
        if set(free) <= set(names) <= self._ports.keys():
            free = list(names)
        if len(free) != len(names):
            raise UsageError(
                f"the original takes {len(free)} inputs, and the new file {len(names)}; "
                "give the --input that it was converted with"
            )
        self._original_names = dict(zip(names, free, strict=True))
        self._is_known_to_repeat = False

    def examples(self) -> Feeds:
        return {}

    def example_shapes(self) -> dict[str, list[int | None]]:
        return {
            name: [size if isinstance(size, int) else None for size in self._ports[original].shape]
            for name, original in self._original_names.items()
        }

    def state(self, name: str) -> Any:
        """Only a file that opcast wrote has states, and they are inputs of the original too."""
        raise UsageError(f"give the state '{name}' and the expected outputs with --data")

    def _feeds(self, feeds: Feeds) -> Feeds:
        given = {self._original_names[name]: value for name, value in feeds.items()} | self._fixed
        return {name: _as_original_input(value, self._ports[name]) for name, value in given.items()}

    def run(self, feeds: Feeds, states: Sequence[str]) -> Results:
        try:
            outputs = sessions.run(self._session, self._feeds(feeds))
        except RunError as error:  # the caller tries other inputs
            raise ValueError(str(error)) from error
        if not self._is_known_to_repeat:
            again = sessions.run(self._session, self._feeds(feeds))
            if any(compare(*pair).problem for pair in zip(again, outputs, strict=True)):
                raise RunError(
                    "the original draws random numbers, and does not agree with itself; "
                    "give --data on which they have no effect"
                )
            self._is_known_to_repeat = True
        return outputs, {}

    def intermediates(self, feeds: Feeds) -> list[Intermediate]:
        graph, tensors = _all_tensors(self._path, self._feeds(feeds))
        return [
            Intermediate(Origin(op=node.op_type, name=node.name), value, value.dtype.name)
            for node in graph.node
            for value in map(tensors.get, node.output)
            if isinstance(value, np.ndarray)
        ]
