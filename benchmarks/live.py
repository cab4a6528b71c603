"""Times the export of live modules beside both modes of torch.onnx.export, and prints Markdown.

With no arguments it takes the sixteen reference models at full size. Run it as `benchmarks.live`.
"""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import opcast

from . import reference_models
from .measuring import describe_machine, print_table
from .reference_models import Reference

USUAL = ("resnet50", "bert", "gpt2")
PEERS = ("default", "older")
TOOLS = ("write", "opcast", *PEERS)
Action = Callable[[], object]


def write_weights(model: torch.nn.Module, path: Path) -> None:
    """The least that any exporter has to do."""
    with path.open("wb") as file:
        for weight in (*model.parameters(), *model.buffers()):
            file.write(weight.detach().contiguous().numpy().data)


def actions(reference: Reference, path: Path, opset: int) -> dict[str, Action]:
    call = (reference.model, reference.inputs[0], path)
    shapes = reference.dynamic_shapes
    axes = {f"input_{index}": each for index, each in enumerate(shapes)}
    older = partial(torch.onnx.export, dynamo=False, input_names=list(axes), dynamic_axes=axes)
    default = partial(torch.onnx.export, dynamic_shapes=shapes, verbose=False)
    return {
        "write": partial(write_weights, reference.model, path),
        "opcast": partial(opcast.export, *call, dynamic_shapes=shapes, opset_version=opset),
        "default": partial(default, *call, opset_version=opset),
        "older": partial(older, *call, opset_version=min(opset, 20)),  # its last opset
    }


def seconds(action: Action, folder: Path) -> float | None:
    """The processor time of all threads, or None if the tool fails."""
    for earlier in folder.iterdir():
        earlier.unlink()
    gc.collect()
    # The older exporter's native code prints the whole graph when it fails.
    tables = os.dup(1)
    os.dup2(2, 1)
    start = time.process_time()
    try:
        action()
    except Exception as error:
        print(f"  {type(error).__name__}: {str(error)[:200]}", file=sys.stderr)
        return None
    finally:
        sys.stdout.flush()
        os.dup2(tables, 1)
        os.close(tables)
    return time.process_time() - start


def added_megabytes(action: Action) -> float:
    """Measured in a fork, whose peak starts at its present size."""
    context = multiprocessing.get_context("fork")
    added = context.Value("d", float("nan"))

    def measure() -> None:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        action()
        after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        added.value = (after - before) / (1 << 20 if sys.platform == "darwin" else 1 << 10)

    process = context.Process(target=measure)
    process.start()
    process.join()
    return float(added.value)


def measure_model(name: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    reference = reference_models.build(name, small=options.small)
    tools = actions(reference, folder / "model.onnx", options.opset)
    figures = {tool: seconds(tools[tool], folder) for tool in options.tools}
    peers = [value for peer in PEERS if (value := figures.get(peer))]
    if ours := figures.get("opcast"):
        figures["faster peer / opcast"] = min(peers) / ours if peers else None
        figures["opcast adds (MB)"] = added_megabytes(tools["opcast"])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=reference_models.NAMES)
    parser.add_argument("--small", action="store_true", help="their small configurations")
    parser.add_argument("--opset", type=int, default=18)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # idle threads spin, which would count against the peers

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Each tool pays for its imports on a tiny model.
        tiny = Reference(torch.nn.Linear(2, 2).eval(), [(torch.ones(2, 2),)], ({0: "batch"},))
        for tool in options.tools:
            seconds(actions(tiny, folder / "model.onnx", options.opset)[tool], folder)
        for name in options.models:
            results[name] = measure_model(name, folder, options)
            print(name, results[name], file=sys.stderr)

    columns = list(dict.fromkeys(column for figures in results.values() for column in figures))
    rows = [[name, *map(figures.get, columns)] for name, figures in results.items()]
    print(f"{describe_machine()}; torch {version('torch')}; opset {options.opset}.")
    print_table("Live module to ONNX (processor seconds)", ["model", *columns], rows)
    for names in (results, USUAL):
        ratios = [r for name in names if (r := results.get(name, {}).get("faster peer / opcast"))]
        if ratios:
            print(f"\nSpeed-up over {', '.join(names)}: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
