"""Whole-tensor forms of the few functions in common libraries that loop over detections."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..patching import wrapped


def _nms_by_class(boxes: Any, scores: Any, classes: Any, threshold: float) -> Any:
    """Each class is moved to a region of its own, so one suppression serves them all."""
    stride = boxes.max() - boxes.min() + 1
    moved = boxes + (classes.to(boxes.dtype) * stride)[:, None]
    return torch.ops.torchvision.nms(moved, scores, threshold)


def _stretching(first: Any, last: Any, count: Any, cells: int) -> Any:
    """For each box, the weights that resize `cells` values bilinearly to the pixels inside it."""
    pixels = torch.arange(count, device=first.device)[None]
    scale = cells / (last - first + 1).clamp(min=1)[:, None]
    source = ((pixels - first[:, None] + 0.5) * scale - 0.5).clamp(0, cells - 1)
    is_inside = (pixels >= first[:, None]) & (pixels <= last[:, None])
    distance = (source[..., None] - torch.arange(cells, device=first.device)).abs()
    return (1 - distance).clamp(min=0) * is_inside[..., None]


def _paste_masks(masks: Any, boxes: Any, img_shape: Sequence[Any], padding: int = 1) -> Any:
    heads = sys.modules["torchvision.models.detection.roi_heads"]
    masks, scale = heads.expand_masks(masks, padding=padding)
    left, top, right, bottom = heads.expand_boxes(boxes, scale).long().unbind(1)
    rows = _stretching(top, bottom, img_shape[0], masks.shape[-2]).to(masks.dtype)
    columns = _stretching(left, right, img_shape[1], masks.shape[-1]).to(masks.dtype)
    return (rows @ masks[:, 0] @ columns.transpose(1, 2))[:, None]


_SUBSTITUTES = (
    ("torchvision.ops.boxes", "_batched_nms_vanilla", _nms_by_class),
    ("torchvision.models.detection.transform", "paste_masks_in_image", _paste_masks),
)


@contextlib.contextmanager
def substituted() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, name, function in _SUBSTITUTES:
            if hasattr(sys.modules.get(module), name):
                stack.enter_context(wrapped(sys.modules[module], name, lambda _, f=function: f))  # type: ignore[misc]
        yield


def unprimed(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The modules that fix a setting for good from the sizes in their first call."""
    kind = getattr(sys.modules.get("torchvision.ops.poolers"), "MultiScaleRoIAlign", None)
    return [m for m in model.modules() if isinstance(m, kind) and m.scales is None] if kind else []
