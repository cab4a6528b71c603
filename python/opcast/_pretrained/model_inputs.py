"""Works out a model's inputs and dynamic axes from its signature, config and processor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._errors import UsageError, first_line
from .parts import BATCH, SEQUENCE, Exporter, Input, Part, Tensors, rejection

Shape = tuple[int | str, ...]
# No two are equal, and none is 1, so that no axis passes for another.
EXAMPLE_SIZES = {BATCH: 2, SEQUENCE: 16, "decoder_sequence_length": 5}
SIGNAL_AXES = ("height", "width", "num_samples", "num_frames")


def parameters_of(model: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(model.forward).parameters


def _setting(config: Any, *names: str) -> Any:
    """The first of these that the config has, or else its part for vision or audio."""
    parts = [getattr(config, part, None) for part in ("vision_config", "audio_config", "encoder")]
    values = (getattr(part, name, None) for part in (config, *parts) for name in names)
    return next((value for value in values if value is not None), None)


def _usual_layouts(name: str, config: Any) -> tuple[list[Shape], dict[str, int]]:
    """The shapes that models give a float input of this name, and sizes for their axes."""

    def of(*names: str) -> Any:
        return _setting(config, *names)

    side = of("image_size")
    height, width = side if isinstance(side, list | tuple) else (side or 224,) * 2
    frames = 2 * (of("max_source_positions") or 50)
    features = of("feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins")
    channels = of("num_channels") or 3
    layouts: dict[str, list[Shape]] = {
        "pixel_values": [
            (BATCH, of("num_frames"), channels, "height", "width"),
            (BATCH, channels, "height", "width"),
        ],
        "input_values": [
            (BATCH, of("max_length"), of("num_mel_bins")),
            (BATCH, of("audio_channels"), "num_samples"),
            (BATCH, "num_samples"),
        ],
        "input_features": [(BATCH, features, "num_frames"), (BATCH, "num_frames", features)],
        "past_values": [(BATCH, of("context_length"), of("num_input_channels"))],
    }
    sizes = {"height": height, "width": width, "num_samples": 16000, "num_frames": frames}
    return [layout for layout in layouts.get(name, []) if None not in layout], sizes


def _processed_sample(folder: Path | None, name: str, trusted: bool) -> Mapping[str, Any]:
    """What the model's processor makes of a blank picture, or of a second of silence."""
    import transformers

    if folder is None:
        return {}
    try:
        if name == "pixel_values":
            loader: Any = transformers.AutoImageProcessor
            processor = loader.from_pretrained(folder, trust_remote_code=trusted)
            return dict(processor(np.zeros((480, 640, 3), np.uint8), return_tensors="pt"))
        loader = transformers.AutoFeatureExtractor
        extractor = loader.from_pretrained(folder, trust_remote_code=trusted)
        rate = extractor.sampling_rate
        return dict(extractor(np.zeros(rate, np.float32), sampling_rate=rate, return_tensors="pt"))
    except ImportError as error:
        raise UsageError(f"the processor needs another package. {first_line(error)}") from error
    except (OSError, ValueError):
        return {}  # It may be for videos, or take no such sample. The config is enough then.


def _text_inputs(model: Any, folder: Path | None, trusted: bool) -> list[Input]:
    import transformers

    names = ["input_ids", "attention_mask"]
    if folder and any((folder / f"tokenizer{end}.json").exists() for end in ("", "_config")):
        loader: Any = transformers.AutoTokenizer
        names = loader.from_pretrained(folder, trust_remote_code=trusted).model_input_names
    elif (getattr(model.config, "type_vocab_size", None) or 0) > 1:
        names.append("token_type_ids")
    order = ("input_ids", "attention_mask", "token_type_ids")
    taken = [name for name in order if name in names and name in parameters_of(model)]
    return [Input(name, torch.int64, (BATCH, SEQUENCE)) for name in taken]


def _signal_inputs(
    model: Any, name: str, folder: Path | None, trusted: bool
) -> Iterator[tuple[list[Input], dict[str, int]]]:
    """The likely forms of an image, a sound or a series, with the masks that go with it."""
    layouts, sizes = _usual_layouts(name, model.config)
    sample = _processed_sample(folder, name, trusted)
    if name in sample:
        shape = tuple(sample[name].shape)
        fitting = [
            layout
            for layout in layouts
            if len(layout) == len(shape)
            and all(isinstance(a, str) or a == b for a, b in zip(layout, shape, strict=True))
        ]
        layout = fitting[0] if fitting else (BATCH, *shape[1:])
        axes = {axis: size for axis, size in zip(layout, shape, strict=True) if axis in sizes}
        inputs = [Input(name, model.dtype, layout)]
        for other, tensor in sample.items():
            if other != name and other in parameters_of(model):
                follows = tuple(tensor.shape[1:]) == tuple(axes.values())
                rest = axes if follows else tensor.shape[1:]
                inputs.append(Input(other, tensor.dtype, (BATCH, *rest)))
        yield inputs, {str(axis): size for axis, size in axes.items()}
    for layout in layouts:
        yield [Input(name, model.dtype, layout)], sizes


def infer_part(
    name: str,
    model: Any,
    compute: Callable[[Tensors], Tensors],
    extra: list[Input],
    folder: Path | None,
    trusted: bool,
    export: Exporter,
) -> Part:
    """The part with the first set of inputs that the model takes, and `extra` after them."""
    main = getattr(model, "main_input_name", "input_ids")
    parameters = parameters_of(model)
    if main not in parameters:
        main = next(iter(parameters))
    text = _text_inputs(model, folder, trusted) if "input_ids" in parameters else []
    has_two_towers = hasattr(model, "get_image_features") and hasattr(model, "get_text_features")
    if main == "input_ids" and not has_two_towers:
        return Part(name, model, compute, [*text, *extra], EXAMPLE_SIZES)

    signal = "pixel_values" if has_two_towers else main
    problem: Exception | None = None
    for inputs, sizes in _signal_inputs(model, signal, folder, trusted):
        if has_two_towers:
            inputs = [
                *text,
                *(replace(i, shape=("image_batch_size", *i.shape[1:])) for i in inputs),
            ]
        part = Part(
            name, model, compute, [*inputs, *extra], EXAMPLE_SIZES | sizes | {"image_batch_size": 3}
        )
        if (error := rejection(part, export)) is None:
            return _with_fixed_axes_pinned(part, export)
        problem = problem or error
    if problem is not None:
        raise problem
    raise UsageError(
        f"cannot tell the shape of {signal!r} from the model's config; call opcast.export with an "
        "example of its inputs"
    )


def _with_fixed_axes_pinned(part: Part, export: Exporter) -> Part:
    """A model with learnt positions, such as ViT or Whisper, takes one size only."""
    signal = {axis: part.sizes[axis] for axis in part.axes().intersection(SIGNAL_AXES)}
    doubled = {**part.sizes, **{axis: 2 * size for axis, size in signal.items()}}
    if signal and rejection(replace(part, sizes=doubled), export) is not None:
        return part.pinned(signal)
    return part
