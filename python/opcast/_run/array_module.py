"""Calls a bundle by its own flat inputs, which needs no PyTorch."""

from __future__ import annotations

from typing import Any

from .._errors import UsageError
from .bundle import Bundle


class ArrayModule:
    """A bundle where PyTorch is not installed. It takes and returns flat NumPy arrays."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.notes = bundle.notes
        saved = bundle.manifest.get("python", {}).get("states", ())
        self._states = {port["name"]: bundle.read_tensor(port) for port in saved}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bundle = self._bundle
        inputs = flat_inputs(bundle, self._states, args, kwargs)
        results = bundle.run([inputs.get(name) for name in bundle.input_names])
        count = bundle.own_output_count
        for name, value in zip(
            [*bundle.mutated_inputs, *bundle.states], results[count:], strict=True
        ):
            if name in inputs:
                inputs[name][...] = value
        return results[0] if count == 1 else tuple(results[:count])


def flat_inputs(
    bundle: Bundle, states: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """For a call by the bundle's own inputs, in order or by name."""
    names = [name for name in bundle.input_names if name not in states]
    if len(args) > len(names) or kwargs.keys() - set(names[len(args) :]):
        raise UsageError(f"the model's inputs are {', '.join(names)}")
    return dict(zip(names, args, strict=False)) | kwargs | states
