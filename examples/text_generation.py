"""Exports a language model with its cache, and generates text in onnxruntime.

One graph serves the prompt and each later step. The tokens are compared with PyTorch's.

python examples/text_generation.py [--model NAME] [--opset N] [-o decoder.onnx] [PROMPT]
"""

import argparse
import sys
from typing import Any

import numpy as np
import onnxruntime
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import opcast

NEW_TOKENS = 32


def generate(path: str, prompt: Any) -> list[int]:
    session = onnxruntime.InferenceSession(path)
    cache = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in session.get_inputs()
        if port.name.startswith("past_key_values.")
    }
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    tokens = new = prompt
    for _ in range(NEW_TOKENS):
        feeds = {"input_ids": new, "attention_mask": np.ones_like(tokens), **cache}
        logits, *present = session.run(wanted, feeds)
        cache = dict(zip(cache, present, strict=True))
        new = logits[:, -1:].argmax(-1)
        tokens = np.concatenate([tokens, new], axis=1)
    return list(tokens[0].tolist())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--opset", type=int)
    parser.add_argument("-o", "--output", default="decoder.onnx")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    prompt = tokenizer(arguments.prompt, return_tensors="pt")
    opcast.export(
        model,
        kwargs={**prompt, "past_key_values": DynamicCache()},
        f=arguments.output,
        opset_version=arguments.opset,
        dynamic_shapes={
            "input_ids": {0: "batch", 1: "sequence"},
            "attention_mask": {0: "batch", 1: "total_sequence"},
        },
    )

    tokens = generate(arguments.output, prompt.input_ids.numpy())
    print(tokenizer.decode(tokens))
    expected = model.generate(
        **prompt, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None
    )
    is_same = tokens == expected[0].tolist()
    print(f"The {NEW_TOKENS} tokens {'are' if is_same else 'are NOT'} the same as PyTorch's.")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
