"""Exports a language model with its cache, and generates text in plain onnxruntime.

One graph serves the prompt and each later step.

python examples/text_generation.py [--model NAME] [--quantize MODE] [-o decoder] [PROMPT]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from transformers import AutoTokenizer

import opcast

NEW_TOKENS = 32


def generate(file: Path, prompt: Any) -> list[int]:
    session = onnxruntime.InferenceSession(file)
    ports = session.get_inputs()
    cache = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in ports
        if port.name.startswith("past_key_values.")
    }
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    tokens = new = prompt
    for _ in range(NEW_TOKENS):
        feeds = cache | {
            "input_ids": new,
            "attention_mask": np.ones_like(tokens),
            "position_ids": np.arange(tokens.shape[1])[None, -new.shape[1] :],
        }
        logits, *present = session.run(wanted, {port.name: feeds[port.name] for port in ports})
        cache = dict(zip(cache, present, strict=True))
        new = logits[:, -1:].argmax(-1)
        tokens = np.concatenate([tokens, new], axis=1)
    return list(tokens[0].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantize", help="such as int4-weights")
    parser.add_argument("-o", "--output", default="decoder")
    arguments = parser.parse_args()

    folder = opcast.export_pretrained(
        arguments.model, arguments.output, quantize=arguments.quantize, verbose=True
    ).path

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(arguments.prompt, return_tensors="np").input_ids
    print(tokenizer.decode(generate(folder / "model.onnx", prompt)))


if __name__ == "__main__":
    main()
