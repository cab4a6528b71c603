"""torchvision's detectors and diffusers' U-Net, small, at any height and width."""

import pytest
import torch
from harness import assert_same, check, count_ifs, eager, export, op_types, run, session
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN

IMAGE = ([{1: "height", 2: "width"}],)
SIZES = {"min_size": 64, "max_size": 96, "num_classes": 3}


def backbone():
    stages = [nn.Conv2d(3, 8, 3, 4, 1), nn.Conv2d(8, 8, 3, 2, 1), nn.Conv2d(8, 16, 3, 2, 1)]
    return BackboneWithFPN(nn.Sequential(*stages), {"1": "0", "2": "1"}, [8, 16], 32)


def anchors(*ratios):
    return AnchorGenerator(((8,), (16,), (32,)), (ratios,) * 3)


def two_stage(kind, **options):
    head = nn.Sequential(nn.Flatten(), nn.Linear(32 * 7 * 7, 16))
    return kind(
        backbone(),
        rpn_anchor_generator=anchors(0.5, 1.0),
        rpn_pre_nms_top_n_test=50,
        rpn_post_nms_top_n_test=20,
        box_head=head,
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=6,
        **(SIZES | {"num_classes": None} | options),
    )


def mask_rcnn():
    predictor = detection.mask_rcnn.MaskRCNNPredictor(32, 4, 3)
    return two_stage(detection.MaskRCNN, mask_head=nn.ReLU(), mask_predictor=predictor)


def one_stage(kind, **options):
    return kind(backbone(), topk_candidates=30, detections_per_img=8, **SIZES, **options)


def discerning(model):
    """New heads give nearly the same score everywhere, so rounding would pick."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            nn.init.zeros_(layer.bias)
    return model.eval()


DETECTORS = {
    "faster_rcnn": lambda: two_stage(detection.FasterRCNN),
    "mask_rcnn": mask_rcnn,
    "retinanet": lambda: one_stage(detection.RetinaNet, anchor_generator=anchors(0.5, 1.0)),
    "fcos": lambda: one_stage(detection.FCOS, anchor_generator=anchors(1.0)),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector(name):
    model = discerning(DETECTORS[name]())
    images = [([torch.rand(3, *size)],) for size in ((50, 60), (120, 41), (33, 33), (64, 150))]
    program = export(model, images[0], dynamic_shapes=IMAGE, strict=True)
    model(*images[0])  # the pooling of regions keeps the scales of its first call
    loaded = session(program.model_proto)
    for image in images:
        expected = eager(model, image)
        assert len(expected[0]) > 0
        assert_same(run(loaded, image), expected, atol=1e-3)


def test_a_unet():
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=6,
        attention_head_dim=2,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    ).eval()
    inputs = [
        (torch.randn(batch, 4, height, width), torch.tensor(7), torch.randn(batch, 5, 6))
        for batch, height, width in ((2, 8, 8), (1, 7, 12), (3, 16, 5), (65, 3, 3))
    ]
    axes = {0: {0: "batch", 2: "height", 3: "width"}, 2: {0: "batch"}}
    # The model decides on odd sizes, which must not put a copy of it on each side of an If.
    convolutions = sum(isinstance(layer, nn.Conv2d) for layer in model.modules())
    assert op_types(check(model, inputs, dynamic=axes)).count("Conv") == convolutions


def test_an_autoencoder_is_an_ordinary_model():
    from diffusers import AutoencoderKL

    blocks = {"block_out_channels": (4, 8), "up_block_types": ("UpDecoderBlock2D",) * 2}
    model = AutoencoderKL(down_block_types=("DownEncoderBlock2D",) * 2, norm_num_groups=2, **blocks)
    inputs = [(torch.randn(shape),) for shape in ((2, 3, 8, 8), (1, 3, 6, 14))]
    axes = {0: {0: "batch", 2: "height", 3: "width"}}
    assert count_ifs(check(model.eval(), inputs, dynamic=axes)) == 0
