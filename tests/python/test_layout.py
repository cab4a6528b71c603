"""The source tree keeps to docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_folder_includes_only_those_above_it():
    table = (ROOT / "docs" / "architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("|")]
    order = re.findall(r"`(\w+)`", " ".join(cells))
    assert sorted(order) == sorted(folder.name for folder in (ROOT / "src").iterdir())
    upward = [
        f"{path.relative_to(ROOT)} includes {included}/"
        for rank, folder in enumerate(order)
        for path in (ROOT / "src" / folder).rglob("*.*")
        for included in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if included in order[rank + 1 :]
    ]
    assert upward == []
