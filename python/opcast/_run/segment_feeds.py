"""The segments of a partitioned model take inner tensors, which only a run of the model gives."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from .bundle import Bundle


class _Recorder:
    """Stands in for a segment's session."""

    def __init__(self, session: Any, seen: list[dict[str, Any]]) -> None:
        self._session, self._seen = session, seen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def run(self, outputs: Any, feeds: Mapping[str, Any]) -> Any:
        self._seen.append({name: np.array(value) for name, value in feeds.items()})
        return self._session.run(outputs, feeds)


class SegmentFeeds:
    """`folder` holds the model's bundle at its own precision."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._bundle = Bundle(folder, None)
        self._seen: list[dict[str, Any]] = []
        for segment in self._bundle.segments:
            segment.session = _Recorder(segment.session, self._seen)
        self.ports = [
            SimpleNamespace(name=port["name"], type=f"tensor({port['dtype']})", shape=port["shape"])
            for port in self._bundle.inputs
        ]

    def record(self, inputs: Mapping[str, Any]) -> None:
        self._bundle.run([inputs.get(port.name) for port in self.ports])

    def of_segment(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """Each call of the segment that has these inputs. One in a branch may have none."""
        wanted = set(names)
        return [{n: feeds[n] for n in wanted} for feeds in self._seen if feeds.keys() >= wanted]
