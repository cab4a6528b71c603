"""Runs an exported folder in plain onnxruntime, by the names that its graphs declare."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Arrays = dict[str, Any]


def open_graph(file: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(file, options)


def _step(session: Any, given: Mapping[str, Any]) -> Arrays:
    """What is not given starts as it does for a first step over unpadded text."""
    feeds = {name: np.asarray(value) for name, value in given.items()}
    if (ids := feeds.get("input_ids")) is not None:
        mask = feeds.setdefault("attention_mask", np.ones_like(ids))
        feeds.setdefault("position_ids", np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :])
        for port in session.get_inputs():
            if port.name.startswith("past_key_values.") and port.name not in feeds:
                shape = [size if isinstance(size, int) else 0 for size in port.shape[1:]]
                dtype = np.float16 if "float16" in port.type else np.float32
                feeds[port.name] = np.zeros((len(ids), *shape), dtype)
    results = session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})
    return {port.name: value for port, value in zip(session.get_outputs(), results, strict=True)}


def run(file: Path, inputs: Mapping[str, Any]) -> Arrays:
    return _step(open_graph(file), inputs)


def greedy_logits(
    folder: Path, inputs: Mapping[str, Any], count: int, start: Sequence[int] = ()
) -> Any:
    """By row and step. An encoder-decoder's steps begin after the tokens of `start`."""
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    if start:
        states = run(folder / "encoder_model.onnx", feeds)["last_hidden_state"]
        feeds = {
            "input_ids": np.tile(start, (len(states), 1)),
            "encoder_hidden_states": states,
            "encoder_attention_mask": feeds.get("attention_mask", np.ones(0)),
        }
    session = open_graph(folder / ("decoder_model_merged.onnx" if start else "model.onnx"))
    mask = feeds.get("attention_mask", np.ones_like(feeds["input_ids"]))
    logits = []
    for step in range(count):
        outputs = _step(session, feeds | {"attention_mask": mask, "use_cache_branch": [step > 0]})
        logits.append(outputs.pop("logits")[:, -1:])
        feeds |= {n.replace("present", "past_key_values"): v for n, v in outputs.items()}
        feeds["input_ids"] = logits[-1].argmax(-1)
        mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
    return np.concatenate(logits, 1)


def generate(
    folder: Path, inputs: Mapping[str, Any], count: int, start: Sequence[int] = ()
) -> list[list[int]]:
    rows: list[list[int]] = greedy_logits(folder, inputs, count, start).argmax(-1).tolist()
    return rows


def generate_in_genai(folder: Path, rows: Any, count: int) -> list[list[int]]:
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))
    parameters = genai.GeneratorParams(model)
    length = len(rows[0]) + count
    parameters.set_search_options(max_length=length, do_sample=False, batch_size=len(rows))
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.array(rows))
    steps = []
    for _ in range(count):
        generator.generate_next_token()
        steps.append(generator.get_next_tokens().tolist())
    tokens: list[list[int]] = np.transpose(steps).tolist()
    return tokens
