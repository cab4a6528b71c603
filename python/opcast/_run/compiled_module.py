"""The module that `opcast.compile` and `opcast.load` return."""

from __future__ import annotations

import copy
import inspect
import json
import operator
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .. import _native
from .._errors import FormatError, Note, WriteError, first_line
from .._inputs.signature import Arguments, build_result
from .array_module import flat_inputs
from .bundle import CONSTANTS, MALFORMED, MANIFEST, Bundle
from .sessions import is_tensor
from .torch_calls import as_tensor

_ALIGNMENT = 64


class CompiledModule(torch.nn.Module):
    """Runs ONNX segments on onnxruntime and the rest in PyTorch, for inference.

    Attributes:
        notes: The assumptions that it rests on.
        manifest: Its steps and fallbacks, as docs/bundle-format.md describes them.
        report: The same for people; empty after `load`.
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        state_owner: Any = None,
        classes: Mapping[str, type] | None = None,
        signature: inspect.Signature | None = None,
        report: str = "",
    ) -> None:
        """`state_owner` is the module, or the dict, whose buffers are read and written back."""
        super().__init__()
        self.notes: list[Note] = bundle.notes
        self.manifest = bundle.manifest
        self.report = report
        self._bundle, self._classes = bundle, classes or {}
        self.training = False
        try:
            own = bundle.manifest.get("python", {})
            self._arguments = Arguments(own["arguments"]) if own else None
            self._result = own.get("result")
            saved = {
                p["name"]: as_tensor(bundle.read_tensor(p), None) for p in own.get("states", ())
            }
        except MALFORMED as error:
            raise FormatError(f"cannot read {bundle.folder}: {first_line(error)}") from error
        self._state_names = [name for name in bundle.states if own and name in bundle.input_names]
        # In a tuple, so that the original model does not become a submodule.
        self._owner = (saved if state_owner is None else state_owner,)
        if self._arguments is not None:

            def forward(*args: Any, **kwargs: Any) -> Any:
                return CompiledModule.forward(self, *args, **kwargs)

            vars(forward)["__signature__"] = signature or inspect.Signature(
                self._arguments.parameters
            )
            vars(self)["forward"] = forward

    def _state(self, name: str) -> Any:
        (owner,) = self._owner
        return owner[name] if isinstance(owner, dict) else operator.attrgetter(name)(owner)

    def _write_back(self, name: str, old: Any, new: torch.Tensor) -> None:
        if is_tensor(old) and (old.shape == new.shape or name not in self._state_names):
            old.detach().copy_(new)
        elif name not in self._state_names:
            old[...] = new.numpy()
        elif isinstance(self._owner[0], dict):
            self._owner[0][name] = new
        else:
            path, _, attribute = name.rpartition(".")
            holder = self._state(path) if path else self._owner[0]
            setattr(holder, attribute, new if is_tensor(old) else new.item())

    def _empty_cache(self, port: Mapping[str, Any], first: Any) -> torch.Tensor:
        sizes = [size if isinstance(size, int) else 0 for size in port["shape"][1:]]
        return torch.zeros(
            len(first), *sizes, dtype=getattr(torch, port["dtype"]), device=first.device
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        bundle = self._bundle
        states = {name: self._state(name) for name in self._state_names}
        if self._arguments is None:
            named = flat_inputs(bundle, states, args, kwargs)
        else:
            flat = self._arguments.flatten(args, kwargs)
            for index, value in enumerate(flat):
                if value is None:
                    flat[index] = self._empty_cache(bundle.inputs[index], flat[0])
            named = dict(zip(bundle.input_names, flat, strict=False)) | states
        inputs = [named.get(name) for name in bundle.input_names]
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
        with torch.no_grad():
            results = bundle.run(inputs, device)
        count = bundle.own_output_count
        for name, new in zip(
            [*bundle.mutated_inputs, *bundle.states], results[count:], strict=True
        ):
            if name in named:
                self._write_back(name, named[name], as_tensor(new, device))
        outputs = [as_tensor(result, device) for result in results[:count]]
        if self._result is not None:
            return build_result(self._result, iter(outputs), self._classes)
        return outputs[0] if count == 1 else tuple(outputs)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a bundle, with the buffers' present values. It replaces only another bundle."""
        try:
            _native.replace_bundle(
                os.fsencode(folder), lambda path: self._write(Path(os.fsdecode(path)))
            )
        except OSError as error:
            raise WriteError(f"cannot save to {os.fspath(folder)}: {error}") from error
        if Path(folder).resolve() == self._bundle.folder.resolve():
            self._bundle.manifest = json.loads((self._bundle.folder / MANIFEST).read_bytes())

    def _write(self, folder: Path) -> None:
        source = self._bundle.folder
        manifest = json.loads((source / MANIFEST).read_bytes())
        if manifest != self._bundle.manifest:
            raise WriteError(f"{source} has changed since this module was loaded from it")
        for path in [source / CONSTANTS, *source.glob("segment_*")]:
            shutil.copyfile(path, folder / path.name)
        ports = {port["name"]: port for port in self._bundle.inputs}
        earlier = [port["offset"] for port in manifest.get("python", {}).get("states", ())]
        states = []
        with open(folder / CONSTANTS, "r+b") as file:
            file.truncate(min(earlier, default=file.seek(0, os.SEEK_END)))
            for name in self._state_names:
                dtype = getattr(torch, ports[name]["dtype"])
                tensor = torch.as_tensor(self._state(name), dtype=dtype).detach().cpu()
                file.write(bytes(-file.seek(0, os.SEEK_END) % _ALIGNMENT))
                states.append({**ports[name], "shape": list(tensor.shape), "offset": file.tell()})
                file.write(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
        if states:
            manifest["python"]["states"] = states
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        """Shares the sessions, which hold no state, and copies the buffers."""
        states = {name: copy.deepcopy(self._state(name), memo) for name in self._state_names}
        return CompiledModule(
            self._bundle,
            state_owner=states,
            classes=self._classes,
            signature=inspect.signature(self.forward),
            report=self.report,
        )

    def extra_repr(self) -> str:
        return "steps: " + ", ".join(step["kind"] for step in self.manifest["steps"])
