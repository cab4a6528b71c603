"""Fuzzes the manifests that `opcast.load` reads, with libFuzzer through atheris.

    python fuzz/manifest.py FOLDER [LIBFUZZER'S OPTIONS]

An input is one byte that picks a bundle, then a manifest for it. FOLDER keeps the corpus.
"""

from __future__ import annotations

import contextlib
import functools
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import atheris
import torch

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["opcast"]):
    import opcast
    from opcast._run import bundle as _bundle
    from opcast._run import compiled_module  # noqa: F401
    from opcast._run import providers as _providers

from tools.mutate_archives import ARCHIVES, mutate_json  # noqa: E402

# With `halve`, they hold every kind of step.
BUNDLES = {
    "torch-2.14/convnet.pt2": ["--torch-op=aten::conv2d"],
    "torch-2.14/sizes.pt2": ["--torch-op=aten::arange", "--int32"],
    "torch-2.14/cond.pt2": ["--torch-op=aten::linear"],
    "torch-2.13/counter.pt2": ["--torch-op=aten::add_", "--torch-op=aten::mul", "--state-io"],
}


def halve(x: torch.Tensor) -> torch.Tensor:
    while bool(x.sum() > 1):
        x = x.tanh() / 2
    return x


def write_bundles(folder: Path) -> list[Path]:
    specs = {e["file"]: e["inputs"] for e in json.loads((ARCHIVES / "manifest.json").read_text())}
    bundles = [folder / f"bundle-{index}" for index in range(len(BUNDLES) + 1)]
    for bundle, (name, words) in zip(bundles, BUNDLES.items(), strict=False):
        command = [
            "opcast",
            "partition",
            str(ARCHIVES / name),
            "-o",
            str(bundle),
            "--min-block-size=1",
            "-q",
        ]
        subprocess.run([*command, *words, *(f"--input={s}" for s in specs[name])], check=True)
    # Only a bundle from Python describes a signature.
    looped = opcast.compile(
        torch.jit.script(halve),
        (torch.ones(3),),
        min_block_size=1,
        torch_executed_ops=["aten::tanh"],
    )
    looped.save(bundles[-1])
    return bundles


def load(bundles: list[Path], data: bytes) -> None:
    bundle = bundles[sum(data[:1]) % len(bundles)]
    (bundle / _bundle.MANIFEST).write_bytes(data[1:])
    with contextlib.suppress(opcast.Error):
        opcast.load(bundle)


def mutate(data: bytes, longest: int, seed: int) -> bytes:
    rng = random.Random(seed)
    if rng.random() < 0.8:
        with contextlib.suppress(ValueError, IndexError, RecursionError):
            return (data[:1] + mutate_json(data[1:], rng))[:longest]
    return bytes(atheris.Mutate(data, longest))


def reuse_sessions() -> None:
    """Opening a segment would take nearly all of the time."""
    open_segment = _providers.open_segment

    @functools.cache
    def session(path: str) -> Any:
        return open_segment(path, _providers.resolve(None), {}, is_alone=True)

    _providers.open_segment = lambda path, providers, profile, *, is_alone: session(path)


def main() -> None:
    folder = Path(sys.argv[1])
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    bundles = write_bundles(folder)
    for index, bundle in enumerate(bundles):
        manifest = (bundle / _bundle.MANIFEST).read_bytes()
        (corpus / f"seed-{index}").write_bytes(bytes([index]) + manifest)
    reuse_sessions()
    options = [f"-artifact_prefix={folder}/", "-max_len=65536", "-print_final_stats=1"]
    words = [sys.argv[0], str(corpus), *options, *sys.argv[2:]]
    atheris.Setup(words, functools.partial(load, bundles), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
