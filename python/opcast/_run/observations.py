"""Sums up the values that one tensor takes, in memory that does not grow with the data."""

from __future__ import annotations

from typing import Any

import numpy as np

# A bin holds the floats that share their sign, exponent and first seven bits of the fraction.
_DROPPED_BITS = 16


class Observation:
    """`name` is "watched.N.AXIS". With an axis it keeps figures for each position along that axis,
    and with "all" for the whole tensor, and a histogram."""

    def __init__(self, name: str) -> None:
        axis = name.rpartition(".")[2]
        self._axis = None if axis == "all" else int(axis)
        self._count = 0
        self._low: Any = np.inf
        self._high: Any = -np.inf
        self._squares: Any = 0.0
        self._bins: Any = np.empty(0, np.int64)
        self._counts: Any = np.empty(0)

    def add(self, tensor: Any) -> None:
        if tensor.size == 0:
            return
        if self._axis is None:
            rows = tensor.reshape(-1, 1)
        else:
            rows = np.moveaxis(tensor, self._axis, -1).reshape(-1, tensor.shape[self._axis])
        low, high = rows.min(0), rows.max(0)
        if not np.isfinite([low, high]).all():
            return self.add(np.nan_to_num(tensor, posinf=0, neginf=0))
        self._count += len(rows)
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        if self._axis is not None:
            self._squares += np.square(rows, dtype=np.float64).sum(0)
        elif tensor.size > 1:
            counts = np.bincount(rows[:, 0].view(np.uint32) >> _DROPPED_BITS)
            counts = np.pad(counts, (0, (1 << 32 - _DROPPED_BITS) - len(counts))).astype(float)
            counts[self._bins] += self._counts
            self._bins = np.flatnonzero(counts)
            self._counts = counts[self._bins]

    def lists(self) -> list[Any]:
        """The lowest values, the highest, the mean squares, and the bins' middles and counts."""
        if self._count == 0:
            return [[]] * 5
        middles = (self._bins << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).astype(np.uint32)
        squares = [] if self._axis is None else self._squares / self._count
        return [self._low, self._high, squares, middles.view(np.float32), self._counts]
