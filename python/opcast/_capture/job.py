"""One live model to compile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .. import _native
from .._errors import Note, Refusal
from .._inputs.axes import Sizer
from .._inputs.structure import Call, Tree, output_names, unique_names
from .._options import CompileOptions
from .custom import Translations

T = TypeVar("T")
Compiler = Callable[[_native.Model, CompileOptions, list[Note]], T]


@dataclass
class Job:
    """`options.input_names` names every input."""

    model: Any
    call: Call
    sizer: Sizer
    options: CompileOptions
    translations: Translations
    fallback: Refusal | None = None  # why the model could not be walked

    def options_for(self, result: Tree | None) -> CompileOptions:
        given = list(self.options.output_names)
        defaults = output_names(result) if result else []
        rest = unique_names(defaults[len(given) :], [*self.options.input_names, *given])
        return replace(self.options, output_names=given + rest)
