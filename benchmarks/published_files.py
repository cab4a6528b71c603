"""Moves ONNX files that others published to older opsets, and quantises them.

python -m benchmarks.published_files [MODEL ...] [--opset N ...] [--quantize MODE ...]

Two of them are downloaded from Hugging Face.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import opcast
from benchmarks.full_size import ATOL, RTOL

Feeds = dict[str, Any]
MODES = ("int8-weights", "int4-weights", "int8-dynamic", "int8-static")


@dataclass(frozen=True)
class Published:
    path: Path
    runs: list[Feeds]
    # Such a file magnifies rounding, so that onnxruntime's optimiser alone changes its results.
    is_quantised: bool = False


def minilm(file: str) -> Published:
    from tokenizers import Tokenizer

    fetch = partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2")
    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokenizer.enable_padding()
    texts = ["Yes.", "The ferry leaves at noon if the fog lifts.", "Stir, then let it rest. " * 9]
    runs = []
    for batch in (texts[:1], texts[:2], texts):
        encoded = tokenizer.encode_batch(batch)
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        runs.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})
    return Published(Path(fetch(file)), runs, "quantized" in file)


def piper() -> Published:
    """With no noise, so that two runs can agree."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    fetch = partial(hf_hub_download, "rhasspy/piper-voices")
    ids_of = json.loads(Path(fetch(f"{name}.json")).read_bytes())["phoneme_id_map"]
    runs = []
    for phonemes, pace in (("həlˈoʊ", 1.0), ("ðə fˈɛɹi lˈiːvz æt nˈuːn.", 1.2)):  # noqa: RUF001
        ids = np.array([[ids_of[sign][0] for sign in f"^_{'_'.join(phonemes)}_$"]])
        scales = np.array([0, pace, 0], np.float32)
        runs.append({"input": ids, "input_lengths": np.array([ids.size]), "scales": scales})
    return Published(Path(fetch(name)), runs)


def silero() -> Published:
    """Each sampling rate takes its own branch."""
    path = importlib.metadata.distribution("silero-vad").locate_file(
        "silero_vad/data/silero_vad.onnx"
    )
    random, runs = np.random.default_rng(0), []
    for batch, samples, rate in ((1, 576, 16000), (3, 576, 16000), (1, 288, 8000), (2, 288, 8000)):
        pitch = random.uniform(100, 300, (batch, 1)) * np.arange(samples) / rate
        voice = sum(np.sin(2 * np.pi * k * pitch) / k for k in range(1, 9)) * 0.2
        state = random.normal(0, 0.1, (2, batch, 128)).astype(np.float32)
        runs.append({"input": np.float32(voice), "state": state, "sr": np.array(rate)})
    return Published(Path(str(path)), runs)


FILES: dict[str, Callable[[], Published]] = {
    "minilm": partial(minilm, "onnx/model.onnx"),
    "minilm-int8": partial(minilm, "onnx/model_quantized.onnx"),
    "piper": piper,
    "silero": silero,
}


def results(path: Path, file: Published) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if file.is_quantised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return [output for feeds in file.runs for output in session.run(None, feeds)]


def judge(file: Published, expected: list[Any], **options: Any) -> tuple[bool, str]:
    """A quantised file need only run, and give finite numbers."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        opcast.convert(file.path, path, **options)
        onnx.checker.check_model(path, full_check=True)
        pairs = list(zip(results(path, file), expected, strict=True))
        size = f"{path.stat().st_size / file.path.stat().st_size:.0%} of the size"
    alike = [(got, wanted) for got, wanted in pairs if got.shape == wanted.shape]
    error = max((float(np.abs(got - wanted).max()) for got, wanted in alike), default=np.nan)
    if "quantize" in options:
        passes = all(np.isfinite(got).all() for got, _ in pairs)
    else:
        passes = len(alike) == len(pairs) and all(np.allclose(*p, RTOL, ATOL) for p in alike)
    return passes, f"{size}, {len(alike)} of {len(pairs)} shapes alike, max error {error:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(FILES), help=", ".join(FILES))
    parser.add_argument("--opset", nargs="*", type=int, default=[13, 11])
    parser.add_argument("--quantize", nargs="*", default=MODES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", opcast.ExportWarning)
    failures = 0
    for name in arguments.models:
        file = FILES[name]()
        expected = results(file.path, file)
        jobs: dict[str, dict[str, Any]] = {
            f"opset {opset}": {"opset_version": opset} for opset in arguments.opset
        }
        for mode in () if file.is_quantised else arguments.quantize:
            calibration = {"calibration": file.runs} if mode == "int8-static" else {}
            jobs[mode] = {"quantize": mode, **calibration}
        for label, options in jobs.items():
            try:
                passes, line = judge(file, expected, **options)
            except Exception as error:
                passes, line = False, str(error)[:1500]
            failures += not passes
            print(f"{name:12} {label:13} {'pass' if passes else 'FAIL'}  {line}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
