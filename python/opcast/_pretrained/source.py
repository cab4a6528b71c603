"""Finds a model's files, on disk or on the Hugging Face Hub."""

from __future__ import annotations

import importlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import FormatError, UsageError, first_line

_SIDE_SUFFIXES = (".json", ".txt", ".model", ".spm", ".jinja", ".tiktoken", ".codes")
_OTHER_FORMATS = ("onnx/", "openvino/", "coreml/", "runs/")
_PYTORCH_WEIGHTS = re.compile(
    r"(model|pytorch_model|diffusion_pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)"
)


def require(package: str, purpose: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        missing = error.name or package
        raise UsageError(f"{purpose} needs {missing}; run `pip install {missing}`") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {first_line(error)}") from error


def is_side_file(name: str) -> bool:
    """Whether it is a config, a tokenizer or the like, which belongs beside the graphs."""
    return name.endswith(_SIDE_SUFFIXES) and not name.startswith((*_OTHER_FORMATS, "."))


def _needed_files(names: Sequence[str], with_code: bool) -> list[str]:
    """A repository often holds its weights several times. Each folder needs one copy."""
    weights = [name for name in names if _PYTORCH_WEIGHTS.fullmatch(os.path.basename(name))]
    safe_folders = {os.path.dirname(name) for name in weights if name.endswith(".safetensors")}
    return [
        *(
            n
            for n in weights
            if n.endswith(".safetensors") or os.path.dirname(n) not in safe_folders
        ),
        *(n for n in names if is_side_file(n) or (with_code and n.endswith(".py"))),
    ]


def _download(name: str, revision: str | None, with_code: bool) -> Path:
    hub = require("huggingface_hub", "downloading a model")
    errors = importlib.import_module("huggingface_hub.errors")
    try:
        files = _needed_files(hub.list_repo_files(name, revision=revision), with_code)
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except errors.GatedRepoError as error:
        raise UsageError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and then run "
            "`hf auth login` or set HF_TOKEN"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UsageError(f"{name} has no revision {revision!r}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UsageError(
            f"{name!r} is neither a folder nor a model on the Hugging Face Hub. Check its "
            "spelling, or run `hf auth login` if it is private"
        ) from error
    except Exception as error:
        # The client reports a lost connection with the exceptions of whichever HTTP library it has.
        cached = hub.try_to_load_from_cache
        for marker in ("model_index.json", "config.json"):
            if isinstance(path := cached(name, marker, revision=revision), str):
                return Path(path).parent
        raise FormatError(
            f"cannot download {name}: {first_line(error)}. Check the name, the network and "
            "HF_HUB_OFFLINE, or download it elsewhere and give its folder"
        ) from error


def locate(name: str | os.PathLike[str], revision: str | None, with_code: bool) -> Path:
    """The folder that holds the model."""
    folder = Path(name).expanduser()
    if folder.is_file():
        raise UsageError(
            f"{folder} is a file. Give the model's folder, or use `opcast convert` for a graph"
        )
    if not folder.is_dir():
        if not isinstance(name, str) or name.startswith((".", "/", "~")):
            raise UsageError(f"there is no folder {folder}")
        name = name.strip().removeprefix("https://huggingface.co/").rstrip("/")
        folder = _download(name, revision, with_code)
    if (folder / "adapter_config.json").exists() and not (folder / "config.json").exists():
        raise UsageError(
            f"{name} holds only an adapter. Load it with peft, call merge_and_unload(), and give "
            "the result to opcast.export_pretrained"
        )
    if not any((folder / marker).exists() for marker in ("config.json", "model_index.json")):
        raise FormatError(f"{name} has no config.json or model_index.json; use save_pretrained")
    return folder
