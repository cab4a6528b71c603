"""The graphs of a diffusers pipeline: its text encoders, its denoiser and its VAE's halves."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .._errors import FormatError, Refusal, first_line, refused
from .._run.program import warn
from .lazy_weights import prepare_for_capture, read_checkpoint
from .loading import Loading, load_model
from .model_inputs import EXAMPLE_SIZES, parameters_of
from .parts import BATCH, SEQUENCE, Input, Part, Tensors
from .source import read_json, require

_SIZES = EXAMPLE_SIZES | {"height": 64, "width": 128, "latent_height": 8, "latent_width": 16}


def _load(model_class: Any, folder: Path, loading: Loading) -> Any:
    """Streams the weights if they are all that the model needs, under the names that it has."""
    weights = read_checkpoint(folder, "diffusion_pytorch_model") if loading.streams_weights else {}
    with torch.device("meta"):
        model = model_class.from_config(read_json(folder / "config.json"))
    needed = dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers()])
    if {n: w.shape for n, w in weights.items()} != {n: w.shape for n, w in needed.items()}:
        return model_class.from_pretrained(folder).float().eval()
    model.load_state_dict({n: w.to(needed[n].dtype) for n, w in weights.items()}, assign=True)
    prepare_for_capture(model)
    return model.eval()


def _text_encoder(name: str, model: Any, with_hidden_states: bool) -> Part:
    def compute(inputs: Tensors) -> Tensors:
        result = model(**inputs, output_hidden_states=with_hidden_states)
        outputs = {key: value for key, value in result.items() if isinstance(value, torch.Tensor)}
        return outputs | {f"hidden_states.{i}": s for i, s in enumerate(result.hidden_states or ())}

    inputs = [Input("input_ids", torch.int64, (BATCH, SEQUENCE))]
    return Part(f"{name}/model", model, compute, inputs, _SIZES)


def _autoencoder(name: str, model: Any) -> Iterator[Part]:
    def encode(inputs: Tensors) -> Tensors:
        result = model.encode(inputs["sample"])
        if hasattr(result, "latent_dist"):
            return {"latent_parameters": result.latent_dist.parameters}
        return {"latent_sample": result.latents}

    config = model.config
    image = Input("sample", torch.float32, (BATCH, config.in_channels, "height", "width"))
    yield Part(f"{name}_encoder/model", model, encode, [image], _SIZES)
    shape = (BATCH, config.latent_channels, "latent_height", "latent_width")
    yield Part(
        f"{name}_decoder/model",
        model,
        lambda inputs: {"sample": model.decode(inputs["latent_sample"]).sample},
        [Input("latent_sample", torch.float32, shape)],
        _SIZES,
    )


def _denoiser(name: str, model: Any, pooled_width: int | None) -> Part:
    config, parameters = model.config, parameters_of(model)
    sample = next(iter(parameters))
    inputs = [
        Input(sample, torch.float32, (BATCH, config.in_channels, "height", "width")),
        Input("timestep", torch.float32, () if sample == "sample" else (BATCH,)),
    ]
    text_settings = ("encoder_hid_dim", "joint_attention_dim", "cross_attention_dim")
    text_width = next(filter(None, map(config.get, text_settings)), None)
    conditions = {
        "encoder_hidden_states": (SEQUENCE, text_width),
        "pooled_projections": (config.get("pooled_projection_dim"),),
        "timestep_cond": (config.get("time_cond_proj_dim"),),
    }
    for key, shape in conditions.items():
        if key in parameters and isinstance(shape[-1], int):
            inputs.append(Input(key, torch.float32, (BATCH, *shape)))
    added = []
    if config.get("addition_embed_type") == "text_time" and pooled_width:
        spare = config.projection_class_embeddings_input_dim - pooled_width
        added = [
            Input("text_embeds", torch.float32, (BATCH, pooled_width)),
            Input("time_ids", torch.float32, (BATCH, spare // config.addition_time_embed_dim)),
        ]

    def compute(given: Tensors) -> Tensors:
        options = {"added_cond_kwargs": {i.name: given[i.name] for i in added}} if added else {}
        result = model(**{i.name: given[i.name] for i in inputs}, **options)
        return {f"out_{sample}": result.sample}

    return Part(f"{name}/model", model, compute, [*inputs, *added], _SIZES)


def _components(folder: Path) -> dict[str, tuple[str, str]]:
    """The library and class of each component that has weights."""
    index = read_json(folder / "model_index.json")
    if not isinstance(index, dict):
        raise FormatError(f"{folder / 'model_index.json'} is not a JSON object")
    return {
        name: (entry[0], entry[1])
        for name, entry in index.items()
        if isinstance(entry, list)
        and len(entry) == 2
        and all(isinstance(word, str) for word in entry)
        and Path(name).name == name
        and (folder / name / "config.json").exists()
    }


def pipeline_parts(folder: Path, loading: Loading) -> list[Part]:
    diffusers = require("diffusers", "exporting a diffusion pipeline")
    components = _components(folder)
    encoders = {
        name: load_model(folder / name, None, loading).model
        for name in components
        if name.startswith("text_encoder")
    }
    # Pipelines with several text encoders read the layer before the last.
    layered = len(encoders) > 1 or "text_encoder_2" in encoders
    parts = [_text_encoder(name, model, layered) for name, model in encoders.items()]
    widths = [getattr(model.config, "projection_dim", None) for model in encoders.values()]
    for name, (library, class_name) in components.items():
        if name in encoders:
            continue
        if library != "diffusers" or not hasattr(diffusers, class_name):
            warn(f"{name} is left out, as it is no text encoder, denoiser or autoencoder")
            continue
        try:
            model = _load(getattr(diffusers, class_name), folder / name, loading)
        except (OSError, ValueError) as error:
            raise FormatError(f"diffusers cannot load {name}: {first_line(error)}") from error
        if hasattr(model, "encode") and "latent_channels" in model.config:
            parts += _autoencoder(name, model)
        elif "timestep" in parameters_of(model) and "in_channels" in model.config:
            parts.append(_denoiser(name, model, widths[-1] if widths else None))
        else:
            advice = "give it to opcast.export with an example of its inputs"
            raise refused(Refusal(f"cannot tell the inputs of {name}, a {class_name}", advice))
    return parts
