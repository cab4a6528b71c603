"""Measures `opcast export`: int4 beside onnxruntime-genai's builder, and a large checkpoint.

Both folders run in onnxruntime-genai on one thread. Times are CPU time.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measuring import describe_machine, find_opcast, measure, print_table

_PROMPT, _STEPS, _REPEATS = 512, 64, 3


def _in_a_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _download(name: str) -> str:
    from opcast._pretrained.source import locate

    return str(locate(name, None, with_code=False))


def _generator(folder: Path) -> Callable[[], Any]:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    threads = {"session_options": {"intra_op_num_threads": 1}}
    config.overlay(json.dumps({"model": {"decoder": threads}}))
    model = genai.Model(config)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=1024, min_length=1024, do_sample=False)
    return lambda: genai.Generator(model, parameters)


def _seconds(generator: Any, prompt: list[int]) -> tuple[float, float]:
    start = time.process_time()
    generator.append_tokens(prompt)
    generator.generate_next_token()
    prompted = time.process_time()
    for _ in range(_STEPS):
        generator.generate_next_token()
    return prompted - start, (time.process_time() - prompted) / _STEPS


def _run(source: str, folders: list[Path]) -> list[list[float]]:
    """The divergence, the prompt's seconds and a token's milliseconds, for each folder."""
    import torch
    import transformers

    text = Path(__file__).with_name("prose.txt").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(source)(text).input_ids[:_PROMPT]
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    generators = [_generator(folder) for folder in folders]
    # The folders take turns, so that a busy spell of the machine slows both.
    rounds = [[_seconds(new(), ids) for new in generators] for _ in range(_REPEATS)]
    rows = []
    for index, new in enumerate(generators):
        generator, divergence = new(), 0.0
        for token, wanted in zip(ids, expected, strict=True):
            generator.append_tokens([token])
            actual = torch.tensor(generator.get_output("logits")[0, -1]).log_softmax(-1)
            divergence += float((wanted.exp() * (wanted - actual)).sum()) / len(ids)
        prompt, step = map(min, zip(*(times[index] for times in rounds), strict=True))
        rows.append([divergence, prompt, 1000 * step])
    return rows


def beside_the_builder(name: str, scratch: Path) -> None:
    source = _in_a_process(_download, name)
    ours, theirs = scratch / "opcast", scratch / "builder"
    options = ["--target", "onnxruntime-genai", "--quantize", "int4-weights"]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    commands: dict[Path, list[str | Path]] = {
        ours: [find_opcast(), "export", source, "-o", ours, *options],
        theirs: [*builder, "-i", source, "-o", theirs, "-c", scratch / "cache"],
    }
    columns = []
    for folder, command in commands.items():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = measure(command, folder.with_suffix(".log")) or sys.exit(1)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        size = sum(path.stat().st_size for path in folder.glob("model.onnx*"))
        columns.append([seconds, cost.megabytes, size / 1e6])
    for column, more in zip(columns, _in_a_process(_run, source, [ours, theirs]), strict=True):
        column += more
    labels = ["building, s", "building, MB", "size, MB", "mean KL divergence"]
    labels += [f"a prompt of {_PROMPT} tokens, s", "each further token, ms"]
    rows = [[label, a, b, a / b] for label, a, b in zip(labels, *columns, strict=True)]
    print_table(f"{name} in int4", ["", "opcast", "the builder", "share"], rows)


def _save_large_checkpoint(folder: Path, gigabytes: float) -> None:
    import torch
    import transformers
    from safetensors.torch import save_file

    layers = max(1, round(gigabytes / 0.27))
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_hidden_layers=layers, vocab_size=8192
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    noise = torch.randn(8192 * 2048 + 1000) / 50
    shards = {}
    for index, (name, weight) in enumerate(model.state_dict().items()):
        shards[name] = f"model-{index:05}.safetensors"
        data = noise[index : index + weight.numel()].reshape(weight.shape)
        save_file({name: data.clone()}, folder / shards[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def _export_large_checkpoint(folder: Path, output: Path) -> list[float]:
    """The megabytes after the imports, what the export adds to those, and its seconds."""
    from transformers import LlamaForCausalLM  # noqa: F401

    from opcast import export_pretrained

    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    export_pretrained(folder, output)
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return [before / 1024, added / 1024, time.process_time() - start]


def large_checkpoint(gigabytes: float, scratch: Path) -> None:
    source = scratch / "large"
    _in_a_process(_save_large_checkpoint, source, gigabytes)
    size = sum(path.stat().st_size for path in source.iterdir())
    row = _in_a_process(_export_large_checkpoint, source, scratch / "exported")
    header = ["checkpoint", "imports, MB", "added, MB", "seconds"]
    print_table("A large checkpoint", header, [[f"{size / 1e9:.1f} GB", *row]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or ''")
    parser.add_argument("--gigabytes", type=float, default=6, help="of the large checkpoint, or 0")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.model:
            beside_the_builder(arguments.model, Path(scratch))
        if arguments.gigabytes:
            large_checkpoint(arguments.gigabytes, Path(scratch))


if __name__ == "__main__":
    main()
