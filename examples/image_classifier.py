"""Exports an image classifier, verifies it, and labels images in onnxruntime.

python examples/image_classifier.py [--model NAME] [--opset N] [-o classifier.onnx] [IMAGE ...]
"""

import argparse

import onnxruntime
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

import opcast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*")
    parser.add_argument("--model", default="microsoft/resnet-50")
    parser.add_argument("--opset", type=int)
    parser.add_argument("-o", "--output", default="classifier.onnx")
    arguments = parser.parse_args()

    model = AutoModelForImageClassification.from_pretrained(arguments.model).eval()
    opcast.export(
        model,
        torch.randn(1, 3, 224, 224),
        arguments.output,
        opset_version=arguments.opset,
        dynamic_shapes={"pixel_values": {0: "batch"}},
        verify=True,
        verbose=True,
    )

    if arguments.images:
        processor = AutoImageProcessor.from_pretrained(arguments.model)
        images = [Image.open(path).convert("RGB") for path in arguments.images]
        pixels = processor(images, return_tensors="pt").pixel_values.numpy()
        session = onnxruntime.InferenceSession(arguments.output)
        (logits,) = session.run(["logits"], {"pixel_values": pixels})
        for path, best in zip(arguments.images, logits.argmax(1), strict=True):
            print(f"{path}: {model.config.id2label[int(best)]}")


if __name__ == "__main__":
    main()
