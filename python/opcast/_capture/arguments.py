"""Reads the arguments of `export` that describe the call, the names and the mode."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _native
from .._errors import UsageError
from .._inputs import caches
from .._inputs.structure import Call, parameters_of, positional_names, result_tree, unique_names
from .._run.program import warn
from .model_state import run_eagerly, state_restored

_RETIRED = frozenset(
    {
        "_retain_param_name",
        "aten",
        "enable_onnx_checker",
        "example_outputs",
        "export_raw_ir",
        "fallback",
        "strip_doc_string",
        "use_external_data_format",
    }
)


def warn_of_retired(retired: Mapping[str, Any]) -> None:
    if unknown := retired.keys() - _RETIRED:
        raise TypeError(f"export() got an unexpected keyword argument '{min(unknown)}'")
    for name in retired:
        instead = "; use external_data" if name == "use_external_data_format" else ""
        warn(f"`{name}` is retired and has no effect{instead}")


def _enum_name(value: Any, argument: str, allowed: Sequence[str]) -> str:
    name = str(getattr(value, "name", value))
    if name not in allowed:
        raise UsageError(f"`{argument}` cannot be {value!r}; it is one of {', '.join(allowed)}")
    return name


def training_mode(training: Any, model: Any) -> bool | None:
    """None keeps each module's own mode."""
    if training is None:
        if isinstance(model, torch.nn.Module) and any(
            getattr(module, "training", False) for module in model.modules()
        ):
            warn("the model is in training mode, and is exported in eval mode; call model.eval()")
        return False
    if isinstance(training, bool):
        return training
    name = _enum_name(training, "training", ("EVAL", "PRESERVE", "TRAINING"))
    return None if name == "PRESERVE" else name == "TRAINING"


def falls_through(operator_export_type: Any) -> bool:
    kinds = ("None", "ONNX", "ONNX_FALLTHROUGH", "ONNX_ATEN_FALLBACK", "ONNX_ATEN")
    name = _enum_name(operator_export_type, "operator_export_type", kinds)
    if name == "ONNX_ATEN":
        raise UsageError(
            "operator_export_type=ONNX_ATEN is not supported; ONNX_FALLTHROUGH keeps the ops that "
            "have no ONNX form as custom nodes"
        )
    if name == "ONNX_ATEN_FALLBACK":
        warn("operator_export_type=ONNX_ATEN_FALLBACK is taken as ONNX_FALLTHROUGH")
    return name in ("ONNX_FALLTHROUGH", "ONNX_ATEN_FALLBACK")


def name_list(names: Any, argument: str) -> list[str]:
    result = [names] if isinstance(names, str) else list(names or ())
    if not all(isinstance(name, str) and name for name in result):
        raise UsageError(f"`{argument}` must be a list of names, not {names!r}")
    if len(set(result)) < len(result):
        raise UsageError(f"`{argument}` has a name twice: {result}")
    return result


def _program_parameters(program: torch.export.ExportedProgram) -> list[inspect.Parameter]:
    signature = program.module_call_graph[0].signature
    names = (signature.forward_arg_names if signature else None) or ()
    return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]


def _holds_keywords(args: Sequence[Any], parameters: Sequence[inspect.Parameter]) -> bool:
    """The older exporter takes a dict at the end of `args` as keyword arguments."""
    if not args or type(args[-1]) is not dict and not hasattr(args[-1], "encodings"):
        return False
    positional = positional_names(parameters)
    open_names = {parameter.name for parameter in parameters} - set(positional[: len(args) - 1])
    if args[-1] and args[-1].keys() <= open_names:
        return True
    kinds = {parameter.kind for parameter in parameters}
    if not args[-1]:
        place = parameters[len(args) - 1] if len(args) <= len(positional) else None
        return place is None or place.default is not place.empty
    return len(args) > len(positional) and inspect.Parameter.VAR_POSITIONAL not in kinds


def _takes_it_whole(model: Any, call: Call) -> bool:
    """The older exporter takes a list as one argument, which a model may need it to be."""
    required = [p for p in call.parameters if p.default is p.empty and "VAR" not in p.kind.name]
    if len(required) != 1 or not isinstance(model, torch.nn.Module):
        return False
    try:
        run_eagerly(model, call, call.tensors())
    except Exception:
        return False
    return True


def example_call(
    model: Any, args: Any, kwargs: Mapping[str, Any] | None, *, dynamo: bool = True
) -> Call:
    is_program = isinstance(model, torch.export.ExportedProgram)
    parameters = _program_parameters(model) if is_program else parameters_of(model)
    if args is None:
        args = ()
    elif isinstance(args, list):
        whole = Call(parameters, (args,), dict(kwargs or {}))
        if not dynamo and _takes_it_whole(model, whole):
            return whole
        # A list is the arguments, unless the model could only take it whole.
        positional = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
        takes_one = len(positional) == 1 and positional[0].kind.name != "VAR_POSITIONAL"
        args = (args,) if takes_one and len(args) != 1 else tuple(args)
    elif type(args) is not tuple:
        args = (args,)
    if kwargs is None and _holds_keywords(args, parameters):
        args, kwargs = args[:-1], args[-1]
    if is_program and not args and not kwargs and model.example_inputs:
        args, kwargs = model.example_inputs
    return Call(parameters, args, dict(kwargs or {}))


def with_shaped_caches(model: Any, call: Call) -> Call:
    """A new cache has no tensors, so the model runs once to show their shapes."""
    args, kwargs = call.arguments(call.tensors())
    if not caches.unfilled([*args, *kwargs.values()]):
        return call
    with state_restored(model):
        result = result_tree(model(*args, **kwargs))
    returned = [tree.value for tree in result.walk() if caches.is_cache(tree.value)]
    fresh_args, fresh_kwargs = call.arguments(call.tensors())

    def shaped(fresh: Any, used: Any) -> Any:
        if not caches.unfilled([fresh]):
            return fresh
        return caches.emptied_like(fresh, returned[0] if returned else used)

    return Call(
        call.parameters,
        list(map(shaped, fresh_args, args)),
        {key: shaped(value, kwargs[key]) for key, value in fresh_kwargs.items()},
    )


def input_names_for(call: Call, given: Sequence[str]) -> list[str]:
    """The given names in order, then the arguments' own."""
    defaults = call.names()
    if len(given) > 1 and set(given) == set(defaults) and call.has_keywords:
        return defaults  # keywords have no order, so each name means the argument of that name
    return [*given[: len(defaults)], *unique_names(defaults[len(given) :], given)]


def name_output_axes(
    compiled: _native.Compiled, dynamic_axes: Mapping[str, Any], axis_names: set[str]
) -> None:
    """An output's sizes follow from the inputs', so this only names those that have no name."""
    outputs = {port.name: (i, port.shape) for i, port in enumerate(compiled.outputs())}
    inputs = [port.name for port in compiled.inputs()]
    for name, entry in dynamic_axes.items():
        if name not in outputs:
            if name not in inputs:
                known = ", ".join([*inputs, *outputs])
                warn(f"dynamic_axes names '{name}', which is none of {known}, and has no effect")
            continue
        position, shape = outputs[name]
        for axis, label in entry.items() if isinstance(entry, Mapping) else ():
            if not -len(shape) <= axis < len(shape):
                warn(f"dynamic_axes: the output '{name}' has no axis {axis}")
            elif shape[axis] is None or label not in axis_names:
                compiled.name_output_axis(position, axis % len(shape), str(label))
            elif shape[axis] != label:
                warn(f"dynamic_axes: axis {axis} of '{name}' is {shape[axis]}, not '{label}'")
