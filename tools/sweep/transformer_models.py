"""Architectures from transformers, each shrunk from its default configuration."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from tools.sweep.architecture import IMAGE, IMAGE_SIZES, Architecture, Input, square_image

_TINY = {
    32: """hidden_size d_model n_embd embedding_size dim emb_dim word_embed_proj_dim
        pooler_hidden_size projection_dim attention_hidden_size""",
    48: """intermediate_size d_ff d_inner encoder_ffn_dim decoder_ffn_dim ffn_dim n_inner
        moe_intermediate_size shared_expert_intermediate_size""",
    4: """num_attention_heads num_heads n_head n_heads encoder_attention_heads
        decoder_attention_heads num_experts num_local_experts n_routed_experts rotary_dim""",
    2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers
        num_decoder_layers num_key_value_heads num_experts_per_tok""",
    8: "head_dim d_kv d_head",
    64: "vocab_size",
}

_IDS = Input("input_ids", ("batch", "length"), "ids")
_TEXT = (_IDS, Input("attention_mask", ("batch", "length"), "mask"))
_TARGET = Input("decoder_input_ids", ("batch", "target"), "ids")
_AUDIO = (Input("input_values", ("batch", "samples")),)
_SIZES = {**IMAGE_SIZES, "length": (9, 14, 37), "target": (5, 7, 1), "samples": (1600, 2400, 5003)}

_CONVOLUTIONS = {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16}
_SMALL_IMAGE = {"image_size": 64}
_RESNET = {
    "model_type": "resnet",
    "embedding_size": 8,
    "hidden_sizes": [8, 16, 24, 32],
    "depths": [1, 1, 1, 1],
    "out_indices": [2, 3, 4],
}
_LATENT = {
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 8,
}


def _plain(names: str) -> dict[str, dict[str, Any]]:
    return {name: {} for name in names.split()}


# (task, inputs, the options of each model type)
_GROUPS: list[tuple[str, tuple[Input, ...], dict[str, dict[str, Any]]]] = [
    (
        "text encoder",
        _TEXT,
        _plain("""albert convbert deberta deberta-v2 distilbert electra ernie mpnet modernbert
            nystromformer roberta roformer squeezebert layoutlm megatron-bert xlm canine""")
        | {"longformer": {"attention_window": 4}, "big_bird": {"attention_type": "original_full"}},
    ),
    ("text encoder", (_IDS,), _plain("fnet xlnet")),
    (
        "text decoder",
        _TEXT,
        _plain("""bloom codegen cohere falcon gemma gemma2 gemma3_text glm4 gpt_bigcode gpt_neox
            gptj granite mistral mpt nemotron olmo2 opt persimmon phi phi3 qwen2 qwen3 stablelm
            starcoder2 xglm lfm2"""),
    ),
    (
        "mixture of experts",
        _TEXT,
        _plain("mixtral qwen2_moe qwen3_moe olmoe granitemoe phimoe gpt_oss")
        | {"deepseek_v3": _LATENT},
    ),
    (
        "state space",
        (_IDS,),
        _plain("mamba falcon_mamba rwkv")
        | {"mamba2": {"num_heads": 8, "n_groups": 1, "chunk_size": 4, "state_size": 8}},
    ),
    ("translation", (*_TEXT, _TARGET), _plain("marian mbart pegasus m2m_100 mt5 longt5 umt5")),
    (
        "speech",
        _AUDIO,
        dict.fromkeys(("hubert", "wavlm", "data2vec-audio", "wav2vec2-conformer"), _CONVOLUTIONS),
    ),
    ("speech", (Input("input_features", ("batch", "length", 160)),), _plain("wav2vec2-bert")),
    (
        "speech",
        (Input("input_values", ("batch", 64, 128)),),
        {"audio-spectrogram-transformer": {"max_length": 64}},
    ),
    (
        "speech",
        (Input("input_values", ("batch", 1, "samples")),),
        {"encodec": {"num_filters": 4, "codebook_size": 16, "codebook_dim": 32}},
    ),
    (
        "image encoder",
        (square_image(64),),
        dict.fromkeys(("beit", "dpt", "siglip_vision_model", "clip_vision_model"), _SMALL_IMAGE),
    ),
    ("image encoder", (IMAGE,), _plain("dinov2 dinov3_vit")),
    (
        "segmentation",
        (IMAGE,),
        dict.fromkeys(("segformer", "glpn"), {"depths": [1] * 4}),
    ),
    (
        "detection",
        (IMAGE,),
        {
            "yolos": {"image_size": [64, 96], "num_detection_tokens": 5},
            "detr": {"backbone_config": _RESNET},
            "conditional_detr": {"backbone_config": _RESNET},
            "deformable_detr": {"backbone_config": _RESNET},
        },
    ),
    (
        "video",
        (Input("pixel_values", ("batch", 4, 3, 64, 64)),),
        dict.fromkeys(("videomae", "timesformer"), {**_SMALL_IMAGE, "num_frames": 4}),
    ),
    (
        "time series",
        (Input("past_values", ("batch", 32, 1)),),
        _plain("patchtst patchtsmixer"),
    ),
]


class _ByKeyword(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def _build(model_type: str, options: dict[str, Any], inputs: tuple[Input, ...]) -> nn.Module:
    import transformers

    defaults = transformers.AutoConfig.for_model(model_type).to_dict()
    tiny = {name: size for size, names in _TINY.items() for name in names.split()}
    settings: dict[str, Any] = {}
    for name, value in defaults.items():
        if name in tiny and not isinstance(value, list | tuple):
            settings[name] = tiny[name]
        elif name.endswith("_token_id") and value is not None:
            settings[name] = 1
    # Larger weights than the default, so that attention is far from uniform.
    if "initializer_range" in defaults:
        settings["initializer_range"] = 0.1
    settings |= {"use_cache": False, **options}
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return _ByKeyword(transformers.AutoModel.from_config(config), [given.name for given in inputs])


def architectures() -> Iterator[Architecture]:
    for task, inputs, models in _GROUPS:
        for name, options in models.items():
            build = partial(_build, name, options, inputs)
            yield Architecture(f"transformers/{name}", task, build, inputs, _SIZES)
