"""Reads the .npz files in which users give inputs."""

from __future__ import annotations

import re
from typing import Any

from .._errors import FormatError, first_line


def read_cases(path: str) -> dict[str, dict[str, Any]]:
    """The arrays of each run. Keys that start with "case0_", "case1_" and so on make several."""
    import numpy

    try:
        with numpy.load(path, allow_pickle=False) as file:
            arrays = {key: file[key] for key in file.files}
    except Exception as error:
        raise FormatError(f"cannot read {path} as an .npz file: {first_line(error)}") from error
    runs: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        parts = re.fullmatch(r"(case\d+)_(.+)", key)
        runs.setdefault(parts[1] if parts else "--data", {})[parts[2] if parts else key] = array
    return runs or {"--data": {}}
