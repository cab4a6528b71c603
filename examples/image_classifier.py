"""Exports an image classifier, and labels images in onnxruntime.

python examples/image_classifier.py [--model NAME] [--opset N] [-o classifier] [IMAGE ...]
"""

import argparse

import onnxruntime
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor

import opcast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*")
    parser.add_argument("--model", default="microsoft/resnet-50")
    parser.add_argument("--opset", type=int)
    parser.add_argument("-o", "--output", default="classifier")
    arguments = parser.parse_args()

    folder = opcast.export_pretrained(
        arguments.model, arguments.output, opset_version=arguments.opset, verbose=True
    ).path

    if arguments.images:
        images = [Image.open(path).convert("RGB") for path in arguments.images]
        inputs = AutoImageProcessor.from_pretrained(folder)(images, return_tensors="np")
        (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, dict(inputs))
        labels = AutoConfig.from_pretrained(folder).id2label
        for path, best in zip(arguments.images, logits.argmax(1), strict=True):
            print(f"{path}: {labels[int(best)]}")


if __name__ == "__main__":
    main()
