"""Architectures from torchvision and timm, cut down where they allow it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from tools.sweep.architecture import BATCH, IMAGE, IMAGE_SIZES, Architecture, Input, square_image

_TORCHVISION = [
    "googlenet",
    "mnasnet0_5",
    "mobilenet_v2",
    "regnet_x_400mf",
    "regnet_y_400mf",
    "shufflenet_v2_x0_5",
    "squeezenet1_1",
]

_TIMM = [
    "test_byobnet",
    "test_efficientnet_evos",
    "test_efficientnet_gn",
    "test_nfnet",
    "test_mambaout",
    "cs3darknet_focus_s",
    "dla46_c",
    "ese_vovnet19b_slim_dw",
    "ghostnet_050",
    "hgnetv2_b0",
    "lcnet_035",
    "mobilenetv4_conv_small_035",
    "repghostnet_050",
    "resnest14d",
    "resnetblur18",
    "skresnet18",
    "starnet_s050",
    "fasternet_t0",
    "eca_resnext26ts",
]

_SHALLOW = {"depths": (1, 1, 1, 1)}
_FLAT = {"depth": 2, "img_size": 64}
_STAGED = {"layers": (1, 1, 1, 1)}

# The side of the image, if the model is built for one size, and its options.
_TIMM_OPTIONS: dict[str, tuple[int | None, dict[str, Any]]] = {
    "convnextv2_atto": (None, _SHALLOW),
    "edgenext_xx_small": (None, {"depths": (1, 2, 2, 2)}),
    "inception_next_atto": (None, _SHALLOW),
    "poolformer_s12": (None, {}),
    "pvt_v2_b0": (None, _SHALLOW),
    "xcit_nano_12_p16_224": (None, {"depth": 2}),
    "efficientvit_b0": (None, {}),
    "sequencer2d_s": (None, _STAGED),
    "mobilevit_xxs": (64, {}),
    "mobilevitv2_050": (64, {}),
    "beit_base_patch16_224": (64, {**_FLAT, "embed_dim": 48}),
    "cait_xxs24_224": (64, _FLAT),
    "convit_tiny": (64, {**_FLAT, "local_up_to_layer": 1}),
    "deit_tiny_distilled_patch16_224": (64, _FLAT),
    "eva02_tiny_patch14_224": (56, {**_FLAT, "img_size": 56}),
    "gmlp_ti16_224": (64, {"img_size": 64}),
    "pit_ti_224": (64, {"img_size": 64}),
    "coat_lite_tiny": (64, {"img_size": 64}),
    "davit_tiny": (224, {**_SHALLOW, "embed_dims": (24, 48, 96, 192)}),
    "levit_128s": (224, {}),
    "halonet26t": (256, {}),
    "lambda_resnet26t": (128, {}),
    "swinv2_tiny_window8_256": (64, {"img_size": 64, "depths": (2, 2), "embed_dim": 24}),
    "twins_svt_small": (224, {"depths": (2, 2, 2, 2)}),
    "volo_d1_224": (64, {"img_size": 64}),
}


def _torchvision(name: str, **options: Any) -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.get_model(name, **options)
    return model


def _timm(name: str, **options: Any) -> nn.Module:
    import timm

    model: nn.Module = timm.create_model(name, num_classes=10, **options)
    return model


class _OneImage(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.detector = detector(kind)

    def forward(self, image: torch.Tensor) -> Any:
        return self.detector([image])


def detector(kind: str) -> nn.Module:
    """One of torchvision's, on a backbone of two layers."""
    from torchvision.models import detection
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    backbone: Any = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1))
    backbone.out_channels = 32
    options = {"num_classes": 3, "min_size": 64, "max_size": 96}
    anchors = AnchorGenerator(((16,),), ((1.0,),))
    if kind.endswith("RCNN"):
        options |= {"rpn_anchor_generator": anchors, "rpn_post_nms_top_n_test": 10}
    else:
        options |= {"anchor_generator": anchors}
    model: nn.Module = getattr(detection, kind)(backbone, **options)
    return model


class _Flow(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.raft = _torchvision("raft_small")

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> Any:
        return self.raft(first, second, num_flow_updates=2)[-1]


def _video() -> nn.Module:
    from torchvision.models.video import resnet

    blocks = [resnet.Conv2Plus1D] * 4
    model: nn.Module = resnet.VideoResNet(resnet.BasicBlock, blocks, [1] * 4, resnet.R2Plus1dStem)
    return model


def architectures() -> Iterator[Architecture]:
    for name in _TORCHVISION:
        options = {"init_weights": False} if name == "googlenet" else {}
        build = partial(_torchvision, name, num_classes=10, **options)
        yield Architecture(f"torchvision/{name}", "classification", build, (IMAGE,), IMAGE_SIZES)
    build = partial(_torchvision, "lraspp_mobilenet_v3_large", weights_backbone=None)
    yield Architecture("torchvision/lraspp", "segmentation", build, (IMAGE,), IMAGE_SIZES)
    frames = (Input("first", ("batch", 3, 128, 128)), Input("second", ("batch", 3, 128, 128)))
    yield Architecture("torchvision/raft_small", "optical flow", _Flow, frames, BATCH)
    clip = Input("clip", ("batch", 3, 4, 32, 32))
    yield Architecture("torchvision/r2plus1d", "video", _video, (clip,), BATCH)
    for kind in ("FasterRCNN", "MaskRCNN", "RetinaNet", "FCOS"):
        image = Input("image", (3, "height", "width"), "unit")
        detector = partial(_OneImage, kind)
        yield Architecture(f"torchvision/{kind}", "detection", detector, (image,), IMAGE_SIZES)
    for name, (side, shape) in (dict.fromkeys(_TIMM, (None, {})) | _TIMM_OPTIONS).items():
        image = square_image(side) if side else IMAGE
        build = partial(_timm, name, **shape)
        yield Architecture(f"timm/{name}", "classification", build, (image,), IMAGE_SIZES)
