"""Convolutions, pools, padding, resizing and sampling, at the example's size and at others."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from harness import assert_same, check, eager, export, op_types, refusal, run, session
from torch import nn

IMAGE_AXES = {0: {0: "batch", 2: "height", 3: "width"}}


def images(*sizes, channels=2, dtype=torch.float32):
    sizes = sizes or ((2, 9, 12), (1, 14, 7), (3, 8, 11))
    return [((3 * torch.randn(n, channels, h, w)).to(dtype),) for n, h, w in sizes]


class Each(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.eval()

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def test_an_ordinary_network_is_one_node_a_layer():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.InstanceNorm2d(4, affine=True),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Upsample(scale_factor=2),
        nn.Dropout2d(),
        nn.ReflectionPad2d(1),
        nn.ConvTranspose2d(4, 8, 2, 2),
        nn.PixelShuffle(2),
        nn.AdaptiveAvgPool2d(1),
    ).eval()
    program = check(model, images(), opset=18, dynamic=IMAGE_AXES)
    assert op_types(program) == [
        *("Conv", "InstanceNormalization", "MaxPool", "Resize", "Pad", "ConvTranspose"),
        *("DepthToSpace", "GlobalAveragePool"),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_convolutions(dtype):
    model = Each(
        nn.Conv2d(2, 4, (2, 4), padding="same", dilation=(3, 1)),
        nn.Conv2d(2, 6, 3, (2, 1), (0, 2), groups=2, bias=False),
        nn.Conv2d(2, 2, 3, padding=2, padding_mode="circular"),
        nn.ConvTranspose2d(2, 4, 3, (2, 3), (1, 0), (1, 2), groups=2, dilation=(1, 2)),
        nn.ConvTranspose2d(2, 2, 2, (1, 2), (1, 0), (2, 2), dilation=3),
    ).to(dtype)
    tolerance = {"rtol": 1e-12, "atol": 1e-12} if dtype == torch.float64 else {}
    check(model, images(dtype=dtype), dynamic=IMAGE_AXES, **tolerance)


def assert_close_to_float64(model, inputs, *, opset=None, **tolerance):
    actual = run(session(export(model, inputs, opset=opset).model_proto), inputs)
    expected = eager(model, tuple(x.double() for x in inputs))
    assert_same(actual, [each.astype("float16") for each in expected], **tolerance)


def test_a_kernel_of_dynamic_size():
    def correlate(x, kernel):
        return F.conv2d(x, kernel, padding=1), F.conv_transpose2d(x, kernel, stride=2)

    inputs = [(torch.randn(1, 2, 9, 9), torch.randn(2, 2, size, 3)) for size in (4, 2)]
    check(correlate, inputs, opset=11, dynamic={1: {2: "size"}}, notes=None)


def test_a_half_precision_transposed_convolution_is_close_to_float64():
    def spread(x, weight):
        return F.conv_transpose2d(x, weight, None, (2, 1), (1, 0), (1, 0))

    x, weight = ((9 * torch.randn(shape)).half() for shape in ((1, 2, 5, 6), (2, 3, 4, 3)))
    assert_close_to_float64(spread, (x, weight), rtol=2e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("opset", "dtype"), [(9, torch.float32), (None, torch.float32), (18, torch.float64)]
)
def test_ceil_mode_keeps_the_last_window_inside_the_input(opset, dtype):
    def pools(x):
        return (
            F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool2d(x, 2, 4, 1, dilation=3, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 3, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, 3, 2, ceil_mode=True, divisor_override=4),
        )

    check(pools, images(dtype=dtype), opset=opset, dynamic=IMAGE_AXES, notes=None)


def test_adaptive_pools_with_uneven_windows():
    def pools(x):
        return (
            F.adaptive_avg_pool2d(x, (3, 5)),
            F.adaptive_avg_pool2d(x, (16, None)),
            F.adaptive_avg_pool2d(x, (None, 1)),
            F.adaptive_max_pool2d(x.round(), (4, 3), return_indices=True),
            F.adaptive_max_pool2d(x, 1),
        )

    check(pools, images(), dynamic=IMAGE_AXES)


def test_strict_pooling_keeps_nan_and_infinity():
    x = torch.randn(1, 2, 4, 4)
    x[0, 0, 1, 0] = torch.nan
    x[0, 1, :2, :2] = -torch.inf
    check(lambda x: F.max_pool2d(x, 2, return_indices=True), [(x,)], strict=True)


def test_fractional_pooling():
    def pool(x, samples):
        return F.fractional_max_pool2d(x, (2, 3), (4, 5), None, True, samples)

    check(pool, [(torch.randn(2, 3, 9, 12), torch.rand(2, 3, 2)) for _ in range(2)])


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_that_also_crops(mode):
    sizes = {0: {axis: torch.export.Dim(f"size{axis}", min=6) for axis in (2, 3)} | {0: "batch"}}
    check(lambda x: F.pad(x, (2, -1, -2, 3), mode), images(), dynamic=sizes)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_interpolation(mode):
    options = [{"scale_factor": f} for f in (2, 0.5, 1.7, (1.05, 2.05))]
    options += [{"size": (13, 5)}, {"size": 1}]
    if mode.startswith("bi"):
        extras = ({"align_corners": True}, {"antialias": True})
        options += [each | extra for each in options[1:5] for extra in extras]
    check(lambda x: [F.interpolate(x, mode=mode, **each) for each in options], images()[:1])


def test_interpolation_of_dynamic_sizes():
    def resize(x):
        return (
            F.interpolate(x, (13, 5)),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.interpolate(x, scale_factor=1.7, mode="bilinear"),
            F.interpolate(x, (4, 20), mode="bilinear", antialias=True),
        )

    check(resize, images(), dynamic=IMAGE_AXES, notes=None)


def test_nearest_resizing_rounds_as_pytorch_does():
    def resize(x):
        return [F.interpolate(x, size=n) for n in (44, 46, 82, 26 * 41)]

    check(resize, [(torch.randn(1, 1, 26),)])


def test_interpolating_bytes_is_refused():
    def resize(x):
        return F.interpolate(x, size=5, mode="bilinear")

    assert "convert the input to float32" in refusal(resize, images(dtype=torch.uint8)[0])


@pytest.mark.parametrize("opset", [11, None])
def test_grid_sampling(opset):
    def sample(x, theta):
        return [
            F.grid_sample(x, F.affine_grid(theta, (2, 2, 5, 4), corners), mode, padding, corners)
            for mode in ("bilinear", "nearest", "bicubic")
            for padding in ("zeros", "border", "reflection")
            for corners in (False, True)
        ]

    check(sample, [(torch.randn(2, 2, 4, 6), torch.randn(2, 2, 3)) for _ in range(2)], opset=opset)


@pytest.mark.parametrize("opset", [11, None])
def test_half_precision_grid_sampling_is_close_to_float64(opset):
    def sample(x, grid):
        return [
            F.grid_sample(x, grid, mode, padding, corners)
            for mode in ("bilinear", "nearest")
            for padding in ("zeros", "reflection")
            for corners in (False, True)
        ]

    inputs = (torch.rand(1, 1, 45, 70).half(), (3 * torch.rand(1, 20, 20, 2) - 1.5).half())
    assert_close_to_float64(sample, inputs, opset=opset, rtol=0, atol=1e-3)


def test_patches_and_shuffles():
    def move(x):
        columns = F.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2))
        folded = F.fold(columns, x.shape[2:], (2, 3), (2, 1), (1, 0), (1, 2))
        return columns, folded, F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)

    check(move, images((2, 6, 8), (3, 6, 8), channels=6), dynamic={0: {0: "batch"}})


def boxes(count):
    corner = 12 * torch.rand(count, 2) - 2
    return torch.cat([corner, corner + 8 * torch.rand(count, 2)], 1)


@pytest.mark.parametrize("opset", [11, 16, None])
def test_region_pooling(opset):
    ops = torchvision.ops

    def pool(x, regions):
        aligned = [
            ops.roi_align(x, regions, (2, 3), 0.75, ratio, half_pixel)
            for ratio in (-1, 2)
            for half_pixel in (False, True)
        ]
        return aligned, ops.roi_pool(x, regions, 2, 0.75), ops.ps_roi_align(x, regions, (2, 3))

    def example(count):
        return torch.randn(2, 12, 9, 10), torch.cat([torch.randint(2, (count, 1)), boxes(count)], 1)

    check(
        pool,
        [example(5), example(8), example(0)],
        opset=opset,
        dynamic={1: {0: "regions"}},
        notes=None,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_suppression_leaves_inverted_boxes_alone(dtype):
    inverted = torch.tensor([[0.0, 0, 4, 4], [4, 4, 0, 0], [0, 0, 4, 3]])
    inputs = [(boxes(30), torch.rand(30)), (inverted, torch.rand(3)), (boxes(0), torch.rand(0))]
    inputs = [(corners.to(dtype), scores.to(dtype)) for corners, scores in inputs]
    dynamic = {0: {0: "boxes"}, 1: {0: "boxes"}}
    check(lambda b, s: torchvision.ops.nms(b, s, 0.2), inputs, dynamic=dynamic, notes=None)
    check(lambda b, s: torchvision.ops.nms(b, s, 0.2), inputs[:1], notes=None)


@pytest.mark.parametrize("opset", [11, None])
def test_deformable_convolution(opset):
    layer = torchvision.ops.DeformConv2d(4, 6, (2, 3), (2, 1), (1, 0), (1, 2), groups=2).eval()
    inputs = (torch.randn(2, 4, 6, 7), 2 * torch.randn(2, 24, 4, 3), torch.rand(2, 12, 4, 3))
    check(layer, [inputs], opset=opset)


@pytest.mark.parametrize("opset", [11, None])
def test_norms(opset):
    model = Each(
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.GroupNorm(2, 4),
        nn.LayerNorm((5, 6), elementwise_affine=False),
        nn.RMSNorm(6),
        nn.LocalResponseNorm(3),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 3, 2), dim=2),
    )
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    inputs = images((2, 5, 6), (3, 5, 6), channels=4)
    check(model, inputs, opset=opset, dynamic={0: {0: "batch"}}, notes=None)
