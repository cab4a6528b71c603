"""What a probe found, and its text: the table that src/targets/probed_table.cpp reads."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .versions import Kernel


def kernel_lines(columns: Mapping[Kernel, Sequence[str]]) -> list[str]:
    """A line for each run of an operator's versions that have the same dtypes in each column."""
    versions: dict[tuple[str, int, int], dict[str, list[str]]] = {}
    for kernel, names in columns.items():
        for name in names:
            version = versions.setdefault((kernel.op, kernel.first, kernel.last), {})
            version.setdefault(name, []).append(kernel.dtype)
    rows: list[tuple[str, int, int, str]] = []
    for (op, first, last), version in sorted(versions.items()):
        text = " ".join(f"{name}={','.join(dtypes)}" for name, dtypes in version.items())
        if rows and (rows[-1][0], rows[-1][2] + 1, rows[-1][3]) == (op, first, text):
            first = rows.pop()[1]
        rows.append((op, first, last, text))
    return [" ".join(map(str, row)) for row in rows]


@dataclass
class Findings:
    lowest_opset: int = 0
    highest_opset: int = 0
    default_opset: int = 0
    has_run: bool = False
    limits: dict[str, Any] = field(default_factory=dict)  # by their keys in a profile
    kernels: dict[Kernel, list[str]] = field(default_factory=dict)  # those that work, and defects
    avoided: dict[str, list[str]] = field(default_factory=dict)

    def _opsets_with(self, op: str) -> list[int]:
        return [
            opset
            for kernel in self.kernels
            if kernel.op == op and kernel.dtype in ("float32", "bool")
            for opset in range(kernel.first, kernel.last + 1)
        ]

    def has(self, op: str) -> bool:
        return bool(self._opsets_with(op))

    def opset_for(self, op: str) -> int:
        """The nearest to the default that has the op."""
        return min(self._opsets_with(op), key=lambda opset: abs(opset - self.default_opset))

    def avoid(self, op: str, condition: str) -> None:
        """Leaves out a condition that an earlier one covers."""
        conditions = self.avoided.setdefault(op, [])
        if not any(set(known.split()) <= set(condition.split()) for known in conditions):
            conditions.append(condition)

    def table(self) -> str:
        lines = kernel_lines({kernel: ["runs", *bad] for kernel, bad in self.kernels.items()})
        lines += [
            f"{op} avoid {each}" for op, all_ in sorted(self.avoided.items()) for each in all_
        ]
        return "\n".join(lines) + "\n"

    def profile(self) -> str:
        checked = "" if self.has_run else "; models were compiled and not run"
        settings = {
            "version": 1,
            "description": f"as probed{checked}",
            "lowest_opset": self.lowest_opset,
            "highest_opset": self.highest_opset,
            "default_opset": self.default_opset,
            **self.limits,
        }
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        return "\n".join(
            ["# Written by `opcast probe`.", *lines, f"probed = '''\n{self.table()}'''\n"]
        )
