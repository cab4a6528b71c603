"""`opcast.load`."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._run.providers import Providers


def load(folder: str | os.PathLike[str], *, providers: Providers = None) -> Any:
    """Loads what `module.save` or `opcast partition` wrote.

    The result is a `CompiledModule` or, where PyTorch is not installed, a function of arrays.
    """
    from .._run.array_module import ArrayModule
    from .._run.bundle import Bundle

    bundle = Bundle(folder, providers)
    if not sys.modules.get("torch", True) or not importlib.util.find_spec("torch"):
        return ArrayModule(bundle)
    from .._run.compiled_module import CompiledModule

    return CompiledModule(bundle)
