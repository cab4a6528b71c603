"""The tree of TorchScript modules that holds a trace's weights under their names.

torch.jit.trace would search each module for methods to compile, which takes longer than the trace.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._jit_internal import _qualified_name
from torch.jit._recursive import wrap_cpp_module

_C: Any = torch._C


def _is_plain(model: torch.nn.Module) -> bool:
    """Whether no part of it is TorchScript already."""
    return not any(
        isinstance(module, torch.jit.ScriptModule)
        or any(isinstance(value, torch.ScriptObject) for value in vars(module).values())
        for module in model.modules()
    )


@functools.cache
def _class_named(name: str) -> type:
    """TorchScript takes a type's name from a Python class."""
    return type("Named", (), {"_jit_override_qualname": name})


def _mirror(module: torch.nn.Module) -> tuple[Any, Any]:
    """The TorchScript module, and its type."""
    kind = _C.ConcreteModuleTypeBuilder(_class_named(_qualified_name(type(module))))
    members: dict[str, Any] = {"training": module.training}
    for table, are_parameters in ((module._parameters, True), (module._buffers, False)):
        for name, tensor in table.items():
            if tensor is not None:
                kind.add_attribute(name, _C.TensorType.get(), are_parameters, not are_parameters)
                members[name] = tensor
    kind.add_attribute("training", _C.BoolType.get(), False, False)
    for name, child in module._modules.items():
        if child is not None:
            members[name], child_kind = _mirror(child)
            kind.add_module(name, child_kind)
    built = kind.build()
    mirror = _C._create_module_with_type(built.jit_type)
    for name, member in members.items():
        mirror.setattr(name, member)
    return mirror, built


class _Tree:
    def __init__(self, model: torch.nn.Module, **_: Any) -> None:
        self._c = _mirror(model)[0]


def trace(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
    if not _is_plain(model):
        return torch.jit.trace(model, inputs, check_trace=False)
    tree = torch.jit.trace(model, inputs, check_trace=False, _module_class=_Tree)
    return wrap_cpp_module(tree._c)
