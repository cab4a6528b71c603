"""Saves each of the sweep's transformers, exports it from its folder, and compares the result."""

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers

import opcast
from tools.pretrained.comparing import compare
from tools.sweep import transformer_models
from tools.sweep.architecture import Architecture

# Models that generate are saved with their heads, so that their caches are exported too.
_HEADS = {
    **dict.fromkeys(("text decoder", "mixture of experts", "state space"), "AutoModelForCausalLM"),
    "translation": "AutoModelForSeq2SeqLM",
}


def _model(architecture: Architecture) -> Any:
    torch.manual_seed(0)
    model: Any = architecture.build().model
    if head := _HEADS.get(architecture.task):
        model = getattr(transformers, head).from_config(model.config)
    return model.eval()


def judge(architecture: Architecture, target: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", opcast.ExportWarning)
        model = _model(architecture)
        model.save_pretrained(Path(scratch, "model"))
        try:
            folder = opcast.export_pretrained(
                Path(scratch, "model"), Path(scratch, "out"), target=target
            )
        except Exception as error:
            return "refused", f"{type(error).__name__}: {error}"
        is_fused = "genai_config.json" in folder.files
        try:
            compare(folder.path, model, folder.task.endswith("-with-past"), not is_fused)
        except Exception as error:
            return "wrong", f"{type(error).__name__}: {error}"
        return "right", "; ".join(str(warning.message) for warning in said)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.pretrained.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression on names")
    parser.add_argument("--target", default="onnxruntime")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    counts = Counter[str]()
    for architecture in transformer_models.architectures():
        if re.search(arguments.pattern, f"{architecture.task}:{architecture.name}"):
            verdict, details = judge(architecture, arguments.target)
            counts[verdict] += 1
            if details:
                print(f"{architecture.name}: {verdict}: {details}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return int(not counts or counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
