"""Exports a sentence embedder with its pooling, verifies it, and ranks sentences in onnxruntime.

python examples/sentence_embedder.py [--model NAME] [-o embedder.onnx]
"""

import argparse

import onnxruntime
import torch
from transformers import AutoModel, AutoTokenizer

import opcast


class Embedder(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden = self.encoder(input_ids, attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1)
        return torch.nn.functional.normalize((hidden * weights).sum(1) / weights.sum(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("-o", "--output", default="embedder.onnx")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    options = {"padding": True, "return_token_type_ids": False}
    axes = {0: "batch", 1: "sequence"}
    opcast.export(
        Embedder(AutoModel.from_pretrained(arguments.model)).eval(),
        kwargs=tokenizer(["An example.", "A longer example."], return_tensors="pt", **options),
        f=arguments.output,
        output_names=["embedding"],
        dynamic_shapes={"input_ids": axes, "attention_mask": axes},
        verify=True,
        verbose=True,
    )

    query, *others = sentences = [
        "How do I bake bread?",
        "Knead the dough and put it in a hot oven.",
        "The train leaves at nine.",
    ]
    session = onnxruntime.InferenceSession(arguments.output)
    (vectors,) = session.run(None, dict(tokenizer(sentences, return_tensors="np", **options)))
    print(query)
    for score, sentence in zip(vectors[1:] @ vectors[0], others, strict=True):
        print(f"  {score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
