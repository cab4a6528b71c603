"""`torch.compile(model, backend="opcast", options=...)`, whose options go to `opcast.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim

from .._errors import RunError, UnsupportedError
from .compile import compile as compile_module


class _TensorsOnly(torch.nn.Module):
    """Dynamo passes dynamic sizes as arguments of their own. Here they are read from tensors."""

    def __init__(self, graph: torch.fx.GraphModule, recipe: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.recipe, self.training = graph, recipe, False
        graph.training = False  # its calls have their mode in their arguments

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.graph(*(make(tensors) for make in self.recipe))


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Any], *tensors: torch.Tensor) -> Any:
        return tuple(run(*tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RunError("the opcast backend is for inference, and has no gradients")


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    values = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    positions = [index for index, value in enumerate(values) if isinstance(value, torch.Tensor)]
    dynamic = [
        {axis: size for axis, size in enumerate(values[index].shape) if not isinstance(size, int)}
        for index in positions
    ]
    places = {str(size): (i, axis) for i, axes in enumerate(dynamic) for axis, size in axes.items()}
    sizes = {
        i: places[str(v)] for i, v in enumerate(values) if i not in positions and str(v) in places
    }
    scalars = [i for i in range(len(values)) if i not in positions and i not in sizes]
    modules: dict[Any, Any] = {}
    is_dynamic = any(dynamic)

    def source(index: int, value: Any) -> Callable[[Sequence[torch.Tensor]], Any]:
        if index in sizes:
            return lambda tensors: tensors[sizes[index][0]].shape[sizes[index][1]]
        if index in scalars:
            return lambda tensors: value
        return lambda tensors: tensors[positions.index(index)]

    def module_for(args: Sequence[Any], tensors: tuple[torch.Tensor, ...]) -> Any:
        nonlocal is_dynamic
        key = (*(args[i] for i in scalars), *(() if is_dynamic else (t.shape for t in tensors)))
        if key not in modules:
            model = _TensorsOnly(graph, [source(i, value) for i, value in enumerate(args)])
            shapes = [dict.fromkeys(axes, Dim.DYNAMIC) for axes in dynamic] if is_dynamic else None
            try:
                modules[key] = compile_module(
                    model, tensors, dynamic_shapes=shapes, **(options or {})
                )
            except UnsupportedError:
                if not is_dynamic:
                    raise
                is_dynamic = False  # then once for each shape
                return module_for(args, tensors)
        return modules[key]

    def run(*args: Any) -> Any:
        tensors = tuple(args[index] for index in positions)
        module = module_for(args, tensors)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return _NoGradient.apply(module, *tensors)
        return module(*tensors)

    return run
