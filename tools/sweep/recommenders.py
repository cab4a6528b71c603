"""Two common recommendation architectures, which none of the three libraries has."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from tools.sweep.architecture import BATCH, Architecture, Input


class _DotInteraction(nn.Module):
    """Bags of embeddings and dense features, crossed pair by pair, as in DLRM."""

    def __init__(self) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(64, 8, mode=m) for m in ("sum", "mean", "max"))
        self.bottom = nn.Sequential(nn.Linear(5, 8), nn.ReLU())
        self.top = nn.Linear(8 + 6, 1)

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> Any:
        fields = torch.stack([self.bottom(dense), *(bag(ids) for bag in self.bags)], 1)
        rows, columns = torch.tril_indices(4, 4, -1)
        pairs = (fields @ fields.mT)[:, rows, columns]
        return self.top(torch.cat([fields[:, 0], pairs], 1)).sigmoid()


class _NextItem(nn.Module):
    """Causal self-attention over a history, scored against every item, as in SASRec."""

    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(64, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=True)

    def forward(self, ids: torch.Tensor) -> Any:
        future = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        scores = self.layer(self.items(ids), future)[:, -1] @ self.items.weight.T
        return tuple(scores.topk(5))


def architectures() -> Iterator[Architecture]:
    ids = Input("ids", ("batch", "history"), "ids")
    sizes = {**BATCH, "history": (6, 9, 31)}
    dense = Input("dense", ("batch", 5))
    yield Architecture("own/dlrm", "recommendation", _DotInteraction, (dense, ids), sizes)
    yield Architecture("own/sasrec", "recommendation", _NextItem, (ids,), sizes)
