"""Compares an exported folder with its model, on padded batches and at sizes of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from tools.pretrained.running import greedy_logits, open_graph, run

# None is a size that the export takes as its example.
_SIZES = {"batch_size": 3, "height": 96, "width": 160, "num_samples": 2400, "num_frames": 36}
_OTHER_AXES = 13
_STEPS = 4


def sample(file: Path, pads_left: bool = False) -> dict[str, torch.Tensor]:
    """Inputs for the graph, apart from its cache and the positions."""
    inputs = {}
    for port in open_graph(file).get_inputs():
        shape = [s if isinstance(s, int) else _SIZES.get(s, _OTHER_AXES) for s in port.shape]
        if port.name.endswith("mask"):
            mask = torch.ones(shape, dtype=torch.int32 if "32" in port.type else torch.int64)
            mask[-1, ..., -(shape[-1] // 4) :] = 0
            inputs[port.name] = mask.flip(-1) if pads_left else mask
        elif port.name.endswith("input_ids"):
            inputs[port.name] = torch.randint(4, 60, shape)
        elif port.name == "token_type_ids":
            inputs[port.name] = torch.randint(2, shape)
        elif port.name != "position_ids" and "." not in port.name:
            inputs[port.name] = torch.randn(shape)
    return inputs


def assert_close(actual: Any, expected: torch.Tensor, name: str) -> None:
    wanted = expected.numpy()
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
    largest = max(1.0, float(np.abs(wanted).max()))
    np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=1e-4 * largest, err_msg=name)


def _compare_steps(
    folder: Path, model: Any, inputs: Mapping[str, torch.Tensor], start: list[int]
) -> None:
    """The steps over the cache must give what one run over the whole text does."""
    logits = greedy_logits(folder, inputs, _STEPS, start)
    chosen = torch.from_numpy(logits.argmax(-1)[:, :-1])
    if start:
        text = torch.cat([torch.tensor([start] * len(chosen)), chosen], 1)
        whole = {**inputs, "decoder_input_ids": text}
    else:
        mask = torch.cat([inputs["attention_mask"], torch.ones_like(chosen)], 1)
        whole = {"input_ids": torch.cat([inputs["input_ids"], chosen], 1), "attention_mask": mask}
        if any(p.name == "position_ids" for p in open_graph(folder / "model.onnx").get_inputs()):
            whole["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
    assert_close(logits, model(**whole, use_cache=False).logits[:, -_STEPS:], "logits")


@torch.no_grad()
def compare(folder: Path, model: Any, has_cache: bool, pads_left: bool = True) -> None:
    """Raises if the folder is not right."""
    for file in folder.glob("*.onnx"):
        onnx.checker.check_model(file, full_check=True)
    if (folder / "encoder_model.onnx").exists():
        _compare_steps(folder, model, sample(folder / "encoder_model.onnx"), [2, 5])
    elif has_cache:
        inputs = sample(folder / "model.onnx", pads_left=True)
        if not pads_left:
            inputs = {name: tensor[:1] for name, tensor in inputs.items()}
        _compare_steps(folder, model, inputs, [])
    else:
        inputs = sample(folder / "model.onnx")
        expected = model(**inputs)
        for name, actual in run(folder / "model.onnx", inputs).items():
            assert_close(actual, expected[name], name)
