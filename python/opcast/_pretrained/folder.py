"""The exported folder: where each graph goes, and the files that loaders expect beside them."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import _native
from .._errors import WriteError
from .source import is_side_file, read_json

LAYOUTS = ("optimum", "transformers.js")
# It lists what opcast wrote, so that a later export replaces nothing else.
MANIFEST, _MANIFEST_VERSION = "opcast_export.json", 1
DATA_SUFFIX = "_data"

_JS_SUFFIXES = {
    (None, "float16"): "_fp16",
    ("int4-weights", "float16"): "_q4f16",
    ("int4-weights", None): "_q4",
    ("int8-dynamic", None): "_quantized",
    ("int8-static", None): "_int8",
    ("int8-weights", None): "_int8",
}


def graph_path(name: str, layout: str, quantize: str | None, precision: str | None) -> str:
    if layout == "optimum" or "/" in name:
        return f"{name}.onnx"
    suffix = _JS_SUFFIXES.get((quantize, precision)) or _JS_SUFFIXES.get((quantize, None), "")
    return f"onnx/{name}{suffix}.onnx"


def files_in(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise WriteError(f"{folder} is a file; the output is a folder")
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else {}
    ours = manifest.get("files", []) if isinstance(manifest, dict) else []
    for name in files_in(folder):
        if name != MANIFEST and name not in ours:
            raise WriteError(
                f"{folder} holds {name}, which no export wrote; choose a new or empty folder"
            )


def replace_folder(folder: Path, task: str, fill: Callable[[Path], None]) -> None:
    """The folder appears whole or not at all."""

    def fill_and_list(scratch: bytes) -> None:
        path = Path(os.fsdecode(scratch))
        fill(path)
        listing = {"version": _MANIFEST_VERSION, "task": task, "files": files_in(path)}
        write_json(path / MANIFEST, listing)

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        _native.replace_folder(
            os.fsencode(folder), lambda _: check_replaceable(folder), fill_and_list
        )
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"cannot write {folder}: {error}") from error


def copy_side_files(source: Path, folder: Path, subfolders: Iterable[str]) -> None:
    for path in (p for name in ("", *subfolders) for p in (source / name).glob("*") if p.is_file()):
        name = path.relative_to(source).as_posix()
        if is_side_file(name) and not name.endswith(".index.json") and name != MANIFEST:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)


def add_fast_tokenizer(folder: Path, trust_remote_code: bool) -> None:
    """Loaders outside Python read only tokenizer.json, which older repositories lack."""
    import transformers

    if (folder / "tokenizer_config.json").exists() and not (folder / "tokenizer.json").exists():
        loader: Any = transformers.AutoTokenizer
        loader.from_pretrained(folder, trust_remote_code=trust_remote_code).save_pretrained(folder)


def describe_for_javascript(folder: Path, graphs: Iterable[str], half_cache: bool) -> None:
    """transformers.js fetches a data file only if the config announces it."""
    settings: dict[str, Any] = {
        "use_external_data_format": {
            os.path.basename(name): int((folder / (name + DATA_SUFFIX)).exists()) for name in graphs
        }
    }
    if half_cache:
        settings["kv_cache_dtype"] = "float16"
    config = folder / "config.json"
    if config.exists():
        write_json(config, read_json(config) | {"transformers.js_config": settings})


def genai_config(
    config: Any, generation: Mapping[str, Any], file: str, compiled: _native.Compiled
) -> dict[str, Any]:
    """What onnxruntime-genai needs to know of a decoder with a cache."""
    inputs = {port.name: port for port in compiled.inputs()}
    _, key_heads, _, head_size = inputs["past_key_values.0.key"].shape

    def token(name: str) -> Any:
        values = (generation.get(f"{name}_token_id"), getattr(config, f"{name}_token_id", None))
        return next((value for value in values if value is not None), None)

    end = [] if token("eos") is None else token("eos")
    # It insists on a start token and a padding token, which many models lack.
    first_end = next(iter(end), 0) if isinstance(end, list) else end
    context_length = getattr(config, "max_position_embeddings", None) or 2048
    sampling = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")
    return {
        "model": {
            "type": "decoder",
            "vocab_size": compiled.outputs()[0].shape[-1],
            "context_length": context_length,
            "bos_token_id": first_end if token("bos") is None else token("bos"),
            "eos_token_id": end,
            "pad_token_id": first_end if token("pad") is None else token("pad"),
            "decoder": {
                "filename": file,
                "head_size": head_size,
                "hidden_size": config.hidden_size,
                "num_attention_heads": config.num_attention_heads,
                "num_key_value_heads": key_heads,
                "num_hidden_layers": sum(name.endswith(".key") for name in inputs),
                "session_options": {"provider_options": []},
                "inputs": {
                    **{name: name for name in inputs if "." not in name},
                    "past_key_names": "past_key_values.%d.key",
                    "past_value_names": "past_key_values.%d.value",
                },
                "outputs": {
                    "logits": "logits",
                    "present_key_names": "present.%d.key",
                    "present_value_names": "present.%d.value",
                },
            },
        },
        "search": {
            "max_length": context_length,
            "past_present_share_buffer": "opcast.shared_cache" in dict(compiled.metadata()),
            **{name: generation[name] for name in sampling if generation.get(name) is not None},
        },
    }
