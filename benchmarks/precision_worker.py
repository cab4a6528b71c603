"""The steps of precision.py that import large packages, each in a process of its own."""

from __future__ import annotations

import json
import logging
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Cases = list[dict[str, Any]]


def paragraphs() -> list[str]:
    """English prose that every machine has: the plain paragraphs of Python's own manual."""
    from pydoc_data.topics import topics

    found = (" ".join(part.split()) for key in sorted(topics) for part in topics[key].split("\n\n"))
    return [
        text
        for text in dict.fromkeys(found)
        if len(text) > 300 and len(re.findall(r"[^A-Za-z ,.]", text)) < 6
    ]


def _bert() -> tuple[Any, Cases, Cases]:
    import torch
    import transformers

    name = "google-bert/bert-base-uncased"
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(name), paragraphs()

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(name)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.bert(input_ids, attention_mask).last_hidden_state

    def case(index: int) -> dict[str, Any]:
        pair = texts[2 * index : 2 * index + 2]
        tokens = tokenizer(pair, padding=True, truncation=True, max_length=64, return_tensors="np")
        return {key: tokens[key] for key in ("input_ids", "attention_mask")}

    return Encoder(), [case(i) for i in range(4)], [case(i) for i in range(4, 8)]


def _resnet() -> tuple[Any, Cases, Cases]:
    import matplotlib.cbook
    import timm
    import torch
    from PIL import Image
    from sklearn.datasets import load_sample_images
    from torchvision.transforms import v2

    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    portrait = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    steps = [
        v2.RandomResizedCrop(224, scale=(0.1, 1)),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    crop = v2.Compose(steps)
    cases = [
        {"x": torch.stack([crop(photo) for photo in (*photos, portrait)]).numpy()}
        for _ in range(16)
    ]
    return timm.create_model("resnet18.a1_in1k", pretrained=True), cases[:8], cases[8:]


def _large() -> tuple[Any, Cases, Cases]:
    """2.7 GB of normally distributed weights."""
    import torch

    class Block(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.up = torch.nn.Linear(2048, 8192, bias=False, device="meta")
            self.down = torch.nn.Linear(8192, 2048, bias=False, device="meta")
            for layer in (self.up, self.down):
                layer.weight = torch.nn.Parameter(torch.empty(layer.weight.shape).normal_(0, 0.01))

        def forward(self, x: Any) -> Any:
            return x + self.down(self.up(torch.nn.functional.rms_norm(x, (2048,))).relu())

    cases = [{"input": torch.randn(2, 4, 2048).numpy()}]
    return torch.nn.Sequential(*(Block() for _ in range(20))), cases, cases


MODELS: dict[str, Callable[[], tuple[Any, Cases, Cases]]] = {
    "bert": _bert,
    "resnet": _resnet,
    "large": _large,
}


def _save_cases(path: Path, cases: Cases) -> None:
    np.savez(path, **{f"case{i}_{k}": v for i, case in enumerate(cases) for k, v in case.items()})


def _load_cases(path: Path) -> Cases:
    cases: dict[str, dict[str, Any]] = {}
    for key, array in np.load(path).items():
        label, _, name = key.partition("_")
        cases.setdefault(label, {})[name] = array
    return list(cases.values())


def prepare(name: str, place: str) -> None:
    import torch

    folder = Path(place)
    torch.manual_seed(0)
    model, calibration, tests = MODELS[name]()
    model.eval()
    _save_cases(folder / "calibration.npz", calibration)
    with torch.no_grad():
        for case in tests:
            case["expected"] = model(*map(torch.from_numpy, case.values())).numpy()
    _save_cases(folder / "tests.npz", tests)
    example = tuple(torch.from_numpy(x) for k, x in tests[0].items() if k != "expected")
    shapes = [dict.fromkeys(range(1 if x.ndim == 4 else 2), torch.export.Dim.AUTO) for x in example]
    program = torch.export.export(model, example, dynamic_shapes=tuple(shapes))
    torch.export.save(program, folder / "model.pt2")


def peer(mode: str, source: str, output: str) -> None:
    """Each tool with its defaults, except that the static one has a scale for each channel."""
    logging.disable(logging.WARNING)
    if mode == "float16":
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(source)), output)
    elif mode == "int8-dynamic":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(source, output)
    elif mode == "int8-static":
        from onnxruntime.quantization import CalibrationDataReader, quantize_static

        cases = iter(_load_cases(Path(source).with_name("calibration.npz")))

        class Reader(CalibrationDataReader):  # type: ignore[misc]
            def get_next(self) -> Any:
                return next(cases, None)

        quantize_static(source, output, Reader(), per_channel=True)
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(source)
        quantizer.process()
        quantizer.model.save_model_to_file(output, use_external_data_format=True)


def judge(folder: str, *files: str) -> None:
    """Prints each file's median CPU time on one thread, and its relative L2 error."""
    import onnxruntime

    tests = _load_cases(Path(folder) / "tests.npz")
    expected = np.concatenate([case.pop("expected").ravel() for case in tests]).astype(np.float64)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    sessions = [onnxruntime.InferenceSession(file, options) for file in files]
    outputs: list[list[Any]] = [[] for _ in files]
    seconds: list[list[float]] = [[] for _ in files]
    # The files take turns, so that other work on the machine slows them alike.
    for turn, case in enumerate([*tests, *tests[:1] * 10]):
        for index, session in enumerate(sessions):
            is_half = {port.name: "float16" in port.type for port in session.get_inputs()}
            feeds = {k: x.astype(np.float16) if is_half[k] else x for k, x in case.items()}
            start = time.thread_time()
            output = session.run(None, feeds)[0]
            if case is tests[0]:
                seconds[index].append(time.thread_time() - start)
            if turn < len(tests):
                outputs[index].append(output.ravel())
    errors = [np.linalg.norm(np.concatenate(each) - expected) for each in outputs]
    size = np.linalg.norm(expected)
    times = np.median(seconds, axis=1)
    print(json.dumps([[1e3 * t, 100 * e / size] for t, e in zip(times, errors, strict=True)]))


if __name__ == "__main__":
    steps: dict[str, Callable[..., None]] = {"prepare": prepare, "peer": peer, "judge": judge}
    steps[sys.argv[1]](*sys.argv[2:])
