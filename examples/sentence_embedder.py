"""Exports a sentence embedder with its pooling, and ranks sentences in onnxruntime.

python examples/sentence_embedder.py [--model NAME] [-o embedder]
"""

import argparse

import onnxruntime
from transformers import AutoTokenizer

import opcast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("-o", "--output", default="embedder")
    arguments = parser.parse_args()

    folder = opcast.export_pretrained(arguments.model, arguments.output, verbose=True).path

    query, *others = sentences = [
        "How do I bake bread?",
        "Knead the dough and put it in a hot oven.",
        "The train leaves at nine.",
    ]
    inputs = AutoTokenizer.from_pretrained(folder)(sentences, padding=True, return_tensors="np")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (vectors,) = session.run(["sentence_embedding"], dict(inputs))
    print(query)
    for score, sentence in zip(vectors[1:] @ vectors[0], others, strict=True):
        print(f"  {score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
