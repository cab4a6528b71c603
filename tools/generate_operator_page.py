"""Writes docs/operators.md from what `opcast ops` measures.

python tools/generate_operator_page.py
"""

from __future__ import annotations

import json
import subprocess
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
INTRODUCTION = """\
# Operators

<!-- Written by tools/generate_operator_page.py. -->

opcast has a rule for each of these {count} PyTorch operators, and for their in-place and `out=`
forms. Names without a namespace are `aten::`.

Each row comes from compiling one typical call, with fixed sizes, for `{target}`. The limits are
at opset {opset}, over the real dtypes on which PyTorch runs that call. Other arguments and dynamic
axes can need a higher opset, so ask about a model with `opcast inspect MODEL`. For another target
or opset, run `opcast ops --target NAME --opset N`.

| Operator | Lowest opset | Limits |
|---|---|---|
"""


def page() -> str:
    done = subprocess.run(["opcast", "ops", "--json"], capture_output=True, check=True)
    report = json.loads(done.stdout)
    text = INTRODUCTION.format(count=len(report["ops"]), **report)
    untried = []
    for op in report["ops"]:
        name = f"`{op['op'].removeprefix('aten::')}`"
        if op["tried"]:
            limits = op["limits"].replace("|", "\\|")
            text += f"| {name} | {op['lowest_opset'] or '-'} | {limits} |\n"
        else:
            untried.append(name)
    return (
        text + f"\n## With a rule, but no sample call\n\n{textwrap.fill(', '.join(untried), 100)}\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
