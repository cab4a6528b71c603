"""Exports pretrained models by name, and compares each folder with the model in PyTorch."""

import argparse
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

import opcast
from tools.pretrained.comparing import assert_close, compare, sample
from tools.pretrained.running import generate, generate_in_genai, run

_TOKENS = 32
_MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
    "sentence-transformers/all-MiniLM-L6-v2": "",
    "dslim/bert-base-NER": "AutoModelForTokenClassification",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "facebook/detr-resnet-50": "AutoModelForObjectDetection",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
    "facebook/wav2vec2-base-960h": "AutoModelForCTC",
    "timm/resnet18.a1_in1k": "AutoModelForImageClassification",
}
_TEXTS = ["translate English to German: The compiler reads a model and writes a file.", "Why?"]


def _greedy(model: Any, inputs: Any, start: list[int]) -> list[list[int]]:
    """The library's own loop, without the rules that a model's config may add to it."""
    if start:
        rows = len(next(iter(inputs.values())))
        inputs = {**inputs, "decoder_input_ids": torch.tensor([start] * rows)}
    model.generation_config = transformers.GenerationConfig(
        max_new_tokens=_TOKENS, pad_token_id=0, decoder_start_token_id=start[0] if start else None
    )
    tokens: list[list[int]] = transformers.GenerationMixin.generate(model, **inputs)[
        :, -_TOKENS:
    ].tolist()
    return tokens


def _check_sentences(name: str, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    inputs = transformers.AutoTokenizer.from_pretrained(folder)(_TEXTS, padding=True)
    actual = run(folder / "model.onnx", inputs)["sentence_embedding"]
    assert_close(actual, SentenceTransformer(name).encode(_TEXTS, convert_to_tensor=True), name)


def _check_tokens(name: str, model: Any, folder: Path) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    if not model.config.is_encoder_decoder:
        prompt = tokenizer(["A compiler is a program that"], return_tensors="pt")
        expected = _greedy(model, prompt, [])
        assert generate(folder, prompt, _TOKENS) == expected
        opcast.export_pretrained(name, folder, target="onnxruntime-genai")
        assert generate(folder, prompt, _TOKENS) == expected
        assert generate_in_genai(folder, prompt.input_ids, _TOKENS) == expected
        return
    is_text = model.main_input_name == "input_ids"
    encoder = folder / "encoder_model.onnx"
    inputs = tokenizer(_TEXTS, padding=True, return_tensors="pt") if is_text else sample(encoder)
    start = [model.generation_config.decoder_start_token_id]
    assert generate(folder, inputs, _TOKENS, start) == _greedy(model, inputs, start)


def check(name: str, folder: Path) -> None:
    has_cache = opcast.export_pretrained(name, folder).task.endswith("-with-past")
    if not _MODELS[name]:
        _check_sentences(name, folder)
        return
    model = getattr(transformers, _MODELS[name]).from_pretrained(name, dtype=torch.float32)
    compare(folder, model, has_cache)
    if has_cache:
        _check_tokens(name, model, folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.pretrained.hub", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression on names")
    pattern = parser.parse_args().pattern
    for name in filter(re.compile(pattern).search, _MODELS):
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            check(name, Path(scratch, "out"))
        print(f"{name}: right", flush=True)


if __name__ == "__main__":
    main()
