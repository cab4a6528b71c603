"""Measures the conversion of saved files beside both modes of torch.onnx.export.

With no arguments it takes ResNet-50, BERT-base and GPT-2 at full size. The names of the other
models are in reference_models.py.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from measuring import best_of_three, copy_cost, describe_machine, find_opcast, measure, print_table

HERE = Path(__file__).parent
USUAL = ["resnet50", "bert", "gpt2"]
PEERS = ("default", "older")
NEWEST = "opcast, default opset"

Figures = dict[str, float]  # by tool
Results = dict[str, Figures]  # by model


def measure_model(folder: Path, options: argparse.Namespace) -> dict[str, Figures]:
    """By quantity. A tool that failed is left out."""
    settings = json.dumps({**vars(options), "model": folder.name}, default=str)

    def command(step: str) -> list[str | Path]:
        return [sys.executable, HERE / "worker.py", step, folder, settings]

    def figures(step: str) -> Figures:
        succeeded = measure(command(step), folder / f"{step}.log")
        return dict(json.loads((folder / f"{step}.json").read_text())) if succeeded else {}

    figures("prepare")
    archive, output = folder / "model.pt2", folder / "opcast.onnx"
    convert: list[str | Path] = [find_opcast(), "convert", archive, "-o", output]
    costs = {
        "cp": copy_cost(archive),
        "opcast": best_of_three([*convert, "--opset", str(options.opset)], output),
        **{peer: measure(command(peer), folder / f"{peer}.log") for peer in PEERS},
    }
    nodes = figures("nodes")
    measure([*convert[:-1], folder / f"{NEWEST}.onnx"], folder / "newest.log")
    inference = figures("inference")
    return {
        "file": {tool: cost.seconds for tool, cost in costs.items() if cost},
        "memory": {tool: cost.megabytes for tool, cost in costs.items() if cost},
        # A file that does not run is no yardstick.
        "nodes": {tool: n for tool, n in nodes.items() if tool.partition(" + ")[0] in inference},
        "inference": inference,
    }


def ratio(figures: Figures, above: tuple[str, ...], below: tuple[str, ...]) -> float | None:
    """The best of the tools `above`, over the best of those `below`."""
    sides = [[figures[tool] for tool in side if tool in figures] for side in (above, below)]
    return min(sides[0]) / min(sides[1]) if all(sides) else None


def report(
    title: str,
    results: Results,
    tools: list[str],
    ratios: dict[str, tuple[tuple[str, ...], tuple[str, ...]]],
) -> None:
    columns = [[ratio(each, *sides) for each in results.values()] for sides in ratios.values()]
    rows: list[list[str | float | None]] = [
        [model, *map(figures.get, tools), *(column[i] for column in columns)]
        for i, (model, figures) in enumerate(results.items())
    ]
    groups = {"geometric mean": list(results)}
    if set(USUAL) < set(results):
        groups[f"of {', '.join(USUAL)}"] = USUAL
    for label, models in groups.items():
        known = [
            [
                value
                for model, value in zip(results, column, strict=True)
                if value and model in models
            ]
            for column in columns
        ]
        means = [statistics.geometric_mean(values) if values else None for values in known]
        rows.append([label, *[""] * len(tools), *means])
    print_table(title, ["model", *tools, *ratios], rows)


def report_all(results: dict[str, Results], options: argparse.Namespace) -> None:
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime"))
    print(f"{describe_machine()}; {packages}; opset {options.opset}.")
    tools = ["opcast", *PEERS]
    ours = ("opcast",)
    against_peers = {"opcast / better peer": (ours, PEERS)}
    report(
        "Saved file to ONNX, whole process (s)",
        results["file"],
        ["cp", *tools],
        {"faster peer / opcast": (PEERS, ours), "opcast / cp": (ours, ("cp",))},
    )
    report("Peak memory of the same (MB)", results["memory"], tools, {**against_peers})
    slimmed = [f"{tool} + onnxslim" for tool in tools] if options.slim else []
    against_slimmed = (
        {"opcast / better slimmed peer": (ours, tuple(slimmed[1:]))} if slimmed else {}
    )
    report("Nodes", results["nodes"], tools + slimmed, {**against_peers, **against_slimmed})
    report(
        "Inference in onnxruntime, one thread (ms)",
        results["inference"],
        [*tools, NEWEST],
        {**against_peers, "at the default opset": ((NEWEST,), PEERS)},
    )


def plot(results: Results) -> str:
    """The times from saved file to ONNX as an SVG bar chart, on a logarithmic scale."""
    colours = {"cp": "#999999", "opcast": "#0072b2", "older": "#e69f00", "default": "#d55e00"}
    parts = ['<text x="8" y="18">Saved file to ONNX, in seconds (logarithmic scale)</text>']
    y = 32
    for model, figures in results.items():
        parts.append(f'<text x="8" y="{y + 12}" font-weight="bold">{model}</text>')
        y += 18
        for tool, colour in colours.items():
            if tool not in figures:
                continue
            width = max(2.0, 110 * math.log10(figures[tool] / 0.01))
            parts += [
                f'<text x="16" y="{y + 11}">{tool}</text>',
                f'<rect x="80" y="{y}" width="{width:.0f}" height="14" fill="{colour}"/>',
                f'<text x="{width + 86:.0f}" y="{y + 11}">{figures[tool]:.3g}</text>',
            ]
            y += 17
    size = f'width="580" height="{y + 8}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def all_model_names() -> list[str]:
    # Asked of another process, to keep PyTorch out of this one.
    script = "import reference_models; print(*reference_models.NAMES)"
    return subprocess.check_output([sys.executable, "-c", script], cwd=HERE, text=True).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=USUAL)
    parser.add_argument("--all", action="store_true", help="all sixteen reference models")
    parser.add_argument("--small", action="store_true", help="their small configurations")
    parser.add_argument("--opset", type=int, default=18)
    parser.add_argument("--slim", action="store_true", help="also run onnxslim on every output")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="of the usual three")
    options = parser.parse_args()

    results: dict[str, Results] = defaultdict(dict)
    for model in all_model_names() if options.all else options.models:
        print(f"measuring {model}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / model
            folder.mkdir()
            for quantity, figures in measure_model(folder, options).items():
                results[quantity][model] = figures
                print(f"  {quantity}: {json.dumps(figures)}", file=sys.stderr)
    report_all(results, options)
    if options.plot:
        options.plot.write_text(plot({m: f for m, f in results["file"].items() if m in USUAL}))


if __name__ == "__main__":
    main()
