"""The sixteen reference models, at full size or small enough for the tests.

`build(name)` gives seeded random weights and needs no download. With `pretrained=True` it loads
published weights from Hugging Face, for the models that have them there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

Inputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Reference:
    """Takes and returns flat tensors. `inputs[0]` is the example; the rest have other sizes."""

    model: nn.Module
    inputs: list[Inputs]
    dynamic_shapes: tuple[dict[int, str], ...]
    is_pretrained: bool = False

    def export_shapes(self) -> Any:
        """`dynamic_shapes` for plain torch.export, which pins the time axis of an LSTM."""
        return tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in self.dynamic_shapes)


class _Text(nn.Module):
    def __init__(self, model: nn.Module, **fixed: Any) -> None:
        super().__init__()
        self.model, self.fixed = model, fixed

    def forward(self, inputs: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(inputs, attention_mask=attention_mask, **self.fixed).to_tuple()


class _EncoderDecoder(_Text):
    def forward(  # type: ignore[override]
        self, inputs: torch.Tensor, attention_mask: torch.Tensor, decoder_input_ids: torch.Tensor
    ) -> Any:
        return self.model(
            inputs, attention_mask, decoder_input_ids=decoder_input_ids, use_cache=False
        ).to_tuple()


class _PaddedEncoder(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, source: torch.Tensor, padding: torch.Tensor) -> Any:
        return self.encoder(source, src_key_padding_mask=padding)


def _calibrate(model: nn.Module, images: torch.Tensor) -> None:
    """Fresh networks give outputs near zero, which any export would match within atol."""
    for name, parameter in model.named_parameters():
        if "layer_scale" in name:
            nn.init.constant_(parameter, 0.1)
        elif not parameter.any():
            nn.init.normal_(parameter, std=0.05)
    model.eval()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = None
    if norms:
        model(images)
    for norm in norms:
        assert norm.running_var is not None
        norm.running_var += 0.1  # a tiny sample leaves some variances near zero
        norm.momentum = 0.1


def _load(model: nn.Module, repository: str) -> bool:
    """Whether the repository's weights could be had."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        model.load_state_dict(load_file(hf_hub_download(repository, "model.safetensors")))
    except OSError as error:
        print(f"{repository} cannot be had: {str(error).splitlines()[0]}")
        return False
    return True


def _vision(name: str, small: bool, pretrained: bool) -> Reference:
    from torchvision import models
    from torchvision.models import convnext, resnet

    stages = [convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 1)]
    shrunk: dict[str, Callable[[], nn.Module]] = {
        "resnet50": lambda: models.ResNet(resnet.Bottleneck, [1] * 4, 10, width_per_group=4),
        "convnext_tiny": lambda: models.ConvNeXt(stages, num_classes=10),
        "vit_b_16": lambda: models.VisionTransformer(64, 16, 2, 2, 16, 32, num_classes=10),
        "swin_t": lambda: models.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [7, 7], num_classes=10),
    }
    if small and name in shrunk:
        model = shrunk[name]()
    else:
        model = models.get_model(name, **({"weights_backbone": None} if "deeplab" in name else {}))
    side = 64 if small else 224
    is_pretrained = pretrained and name == "resnet50" and _load(model, "timm/resnet50.a1_in1k")
    if not is_pretrained:
        _calibrate(model, torch.randn(4, 3, side, side))
    inputs: list[Inputs] = [(torch.randn(batch, 3, side, side),) for batch in (2, 3, 1)]
    return Reference(model, inputs, ({0: "batch"},), is_pretrained)


def _mask(batch: int, length: int) -> torch.Tensor:
    """Every row but the first ends in padding."""
    kept = length - torch.arange(batch) * (length // 4)
    return (torch.arange(length) < kept[:, None]).long()


@dataclass(frozen=True)
class _Transformer:
    class_name: str
    repository: str
    full: dict[str, Any]  # where it differs from the configuration's defaults
    small: dict[str, Any]


def _both_halves(**options: int) -> dict[str, int]:
    return {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in options.items()}


_TINY = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=64)
_TINY_HALVES = dict(d_model=32, **_both_halves(layers=1, attention_heads=4, ffn_dim=64))
_TRANSFORMERS = {
    "bert": _Transformer("BertModel", "google-bert/bert-base-uncased", {}, _TINY),
    "gpt2": _Transformer(
        "GPT2LMHeadModel", "openai-community/gpt2", {}, dict(n_embd=32, n_layer=2, n_head=4)
    ),
    "bart": _Transformer(
        "BartForConditionalGeneration",
        "facebook/bart-base",
        dict(d_model=768, **_both_halves(layers=6, attention_heads=12, ffn_dim=3072)),
        _TINY_HALVES,
    ),
    "t5": _Transformer(
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        {},
        dict(d_model=32, d_kv=8, d_ff=64, num_layers=2, num_decoder_layers=1, num_heads=4),
    ),
    "whisper": _Transformer(
        "WhisperForConditionalGeneration",
        "openai/whisper-tiny",
        {},
        dict(_TINY_HALVES, max_source_positions=20, pad_token_id=0),
    ),
    "llama": _Transformer(
        "LlamaForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        dict(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=30,
            num_attention_heads=9,
            num_key_value_heads=3,
            tie_word_embeddings=True,
        ),
        dict(_TINY, num_key_value_heads=2),
    ),
    "wav2vec2": _Transformer(
        "Wav2Vec2ForCTC",
        "facebook/wav2vec2-base-960h",
        {},
        dict(_TINY, conv_dim=[8] * 7, num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=2),
    ),
}


def _transformer(name: str, small: bool, pretrained: bool) -> Reference:
    import transformers

    entry = _TRANSFORMERS[name]
    model_class = getattr(transformers, entry.class_name)
    model = None
    if pretrained:
        try:
            model = model_class.from_pretrained(entry.repository, dtype=torch.float32)
        except OSError as error:
            print(f"{entry.repository} cannot be had: {str(error).splitlines()[0]}")
    is_pretrained = model is not None
    if model is None:
        options = entry.full | (dict(entry.small, vocab_size=100) if small else {})
        model = model_class(model_class.config_class(**options))

    def tokens(batch: int, length: int) -> torch.Tensor:
        return torch.randint(3, model.config.vocab_size, (batch, length))

    sizes = [(2, 16), (3, 23), (1, 5)]
    text, target = {0: "batch", 1: "sequence"}, {0: "batch", 1: "target_sequence"}
    inputs: list[Inputs]
    if name == "whisper":
        frames = 2 * model.config.max_source_positions
        inputs = [(torch.randn(b, 80, frames), _mask(b, frames), tokens(b, n)) for b, n in sizes]
        shapes = ({0: "batch"}, {0: "batch"}, target)
        return Reference(_EncoderDecoder(model), inputs, shapes, is_pretrained)
    if name in ("bart", "t5"):
        inputs = [(tokens(b, n), _mask(b, n), tokens(b, n - 3)) for b, n in sizes]
        return Reference(_EncoderDecoder(model), inputs, (text, text, target), is_pretrained)
    if name == "wav2vec2":
        inputs = [(torch.randn(b, 500 * n), _mask(b, 500 * n)) for b, n in sizes]
        return Reference(_Text(model), inputs, (text, text), is_pretrained)
    inputs = [(tokens(b, n), _mask(b, n)) for b, n in sizes]
    return Reference(_Text(model, use_cache=False), inputs, (text, text), is_pretrained)


def _lstm(small: bool, pretrained: bool) -> Reference:
    width = 8 if small else 256
    model = nn.LSTM(width, 2 * width, 2, batch_first=True, bidirectional=True, proj_size=width // 2)
    inputs: list[Inputs] = [(torch.randn(b, n, width),) for b, n in ((2, 16), (3, 23), (1, 1))]
    return Reference(model, inputs, ({0: "batch", 1: "sequence"},))


def _transformer_encoder(small: bool, pretrained: bool) -> Reference:
    width, depth = (32, 2) if small else (512, 6)
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model = _PaddedEncoder(nn.TransformerEncoder(layer, depth, enable_nested_tensor=False))
    sizes = ((2, 16), (3, 23), (1, 1))
    inputs: list[Inputs] = [(torch.randn(b, n, width), _mask(b, n) == 0) for b, n in sizes]
    return Reference(model, inputs, ({0: "batch", 1: "sequence"},) * 2)


_VISION = (
    "resnet50",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_b_16",
    "swin_t",
    "deeplabv3_mobilenet_v3_large",
)
_BUILDERS: dict[str, Callable[[bool, bool], Reference]] = {
    **{name: partial(_vision, name) for name in _VISION},
    **{name: partial(_transformer, name) for name in _TRANSFORMERS},
    "lstm": _lstm,
    "transformer_encoder": _transformer_encoder,
}
NAMES = tuple(_BUILDERS)


def build(name: str, *, small: bool = False, pretrained: bool = False) -> Reference:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        reference = _BUILDERS[name](small, pretrained and not small)
    reference.model.eval()
    return reference
