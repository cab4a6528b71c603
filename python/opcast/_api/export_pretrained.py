"""`opcast.export_pretrained`: from a Hugging Face model to a folder that runs."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import _native
from .._capture.lower_live import NeedsWeights
from .._errors import ExportWarning, Note, UnsupportedError, UsageError, refused
from .._options import CompileOptions
from .._pretrained import folder as layouts
from .._pretrained.calibration import Calibration
from .._pretrained.loading import Loading
from .._pretrained.model_inputs import SIGNAL_AXES
from .._pretrained.parts import Part, compile_part, share_patterns, sizes_from_specs
from .._pretrained.plan import Plan, make_plan
from .._pretrained.source import read_json
from .._run.program import Program, warn
from .export import export


@dataclass(frozen=True)
class ExportedFolder:
    """What `export_pretrained` wrote."""

    path: Path
    task: str
    files: dict[str, int]
    """The size in bytes of each, by its path in the folder."""
    graphs: dict[str, Program]
    """By the same paths."""
    notes: list[Note]

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def _quietly(*args: Any, **options: Any) -> Program:
    """For exports that only ask about shapes, whose notes are of no concern to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExportWarning)
        return export(*args, **options)


def _with_export_advice(part: Part, error: UnsupportedError) -> UnsupportedError:
    """The user did not choose the dynamic axes, so the way to pin one is spelt out."""
    for given in part.inputs:
        for axis in given.shape:
            if isinstance(axis, str) and any(f"'{axis}'" in r.reason for r in error.refusals):
                shape = ",".join(str(part.sizes[axis] if s == axis else s) for s in given.shape)
                advice = f"choose its size, as in --input '{given.name}:[{shape}]'"
                return refused(*(replace(each, advice=advice) for each in error.refusals))
    return error


def _compile(part: Part, options: dict[str, Any]) -> Program:
    """Keeps an image's or a sound's size dynamic if that can be done."""
    try:
        return compile_part(part, export, **options)
    except NeedsWeights:
        raise
    except UnsupportedError as error:
        free = (part.axes() - part.ranges.keys()).intersection(SIGNAL_AXES)
        fixed = {axis: part.sizes[axis] for axis in sorted(free)}
        if not fixed or options["strict"]:
            raise _with_export_advice(part, error) from None
        program = compile_part(part.pinned(fixed), export, **options)
        sizes = ", ".join(f"{axis} {size}" for axis, size in fixed.items())
        cause = error.refusals[0].reason if error.refusals else error
        warn(f"{part.name} is fixed at {sizes}; give --input for other sizes. The cause: {cause}")
        return program


def _as_list(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _chosen_sizes(plan: Plan, inputs: Sequence[str], ranges: Mapping[str, range]) -> list[Part]:
    pins = sizes_from_specs(plan.parts, inputs)
    parts = [part.pinned(pins) for part in plan.parts]
    axes = sorted({axis for part in parts for axis in part.axes()})
    for name, sizes in ranges.items():
        if name not in axes:
            raise UsageError(f"axis_ranges names {name!r}, but the axes are {', '.join(axes)}")
        if not isinstance(sizes, range) or not sizes or sizes.step < 0:
            raise UsageError(f"axis_ranges gives {name!r} {sizes!r}, not a rising range")
    return [part.limited(ranges) for part in parts]


def _write_genai_config(folder: Path, part: Part, file: str, program: Program) -> None:
    saved = folder / "generation_config.json"
    model: Any = part.model
    settings = read_json(saved) if saved.exists() else {}
    config = layouts.genai_config(model.config.get_text_config(), settings, file, program._compiled)
    layouts.write_json(folder / "genai_config.json", config)


def export_pretrained(
    model: Any,
    output: str | os.PathLike[str],
    task: str | None = None,
    *,
    layout: str = "optimum",
    revision: str | None = None,
    trust_remote_code: bool = False,
    opset_version: int | None = None,
    target: str | os.PathLike[str] = "onnxruntime",
    inputs: Sequence[str] = (),
    axis_ranges: Mapping[str, range] | None = None,
    output_names: Sequence[str] = (),
    int32: bool = False,
    strict: bool = False,
    optimize: bool = True,
    external_data: bool | None = None,
    precision: str | None = None,
    keep_io_types: bool = False,
    keep_precision: Sequence[str] = (),
    quantize: str | None = None,
    block_size: int | None = None,
    calibration: str | os.PathLike[str] | Iterable[Any] | None = None,
    verbose: bool = False,
) -> ExportedFolder:
    """Exports a model of transformers, sentence-transformers or diffusers to the folder `output`.

    Args:
        model: A name on the Hugging Face Hub, a folder, or a loaded transformers model.
        task: One of optimum's tasks. By default it is the task that the model was saved for.
        layout: "optimum" or "transformers.js".
        revision: A branch, tag or commit on the Hub.
        trust_remote_code: Lets Python code from the model's repository run.
        inputs: Specs, such as "input_ids:int64[1,128]", that pin or rename axes.
        calibration: An .npz file, or an iterable of what the tokenizer or processor returns.
        verbose: Prints progress to standard error.

    The other arguments are those of `export`. They apply to each graph.
    """
    if layout not in layouts.LAYOUTS:
        raise UsageError(f"the layout is one of {', '.join(layouts.LAYOUTS)}, not {layout!r}")
    precision = precision and str(precision).removeprefix("torch.")
    destination = Path(output).expanduser()
    layouts.check_replaceable(destination)
    _native.check_options(CompileOptions(opset_version=opset_version, target=os.fspath(target)))
    for_genai = _native.fuses_decoders(os.fspath(target))
    samples = Calibration(calibration)
    options = {
        "opset_version": opset_version,
        "target": target,
        "output_names": output_names,
        "int32": int32,
        "strict": strict,
        "optimize": optimize,
        "precision": precision,
        "keep_io_types": keep_io_types,
        "quantize": quantize,
        "block_size": block_size,
    }

    def report(step: str) -> None:
        if verbose:
            print(step, file=sys.stderr)

    def compile_graphs(loading: Loading) -> tuple[Plan, dict[str, Program]]:
        report("loading the model")
        plan = make_plan(model, task, revision, loading, for_genai, _quietly)
        if output_names and len(plan.parts) > 1:
            raise UsageError("this model has several graphs, so its outputs cannot be renamed")
        parts = _chosen_sizes(plan, _as_list(inputs), axis_ranges or {})
        kept = share_patterns(parts, _as_list(keep_precision), _quietly)
        graphs = {}
        for part, patterns in zip(parts, kept, strict=True):
            file = layouts.graph_path(part.name, layout, quantize, precision)
            report(f"compiling {file}")
            cases = samples.cases_for(part, parts[0], _quietly)
            own = {"calibration": cases, "keep_precision": patterns}
            graphs[file] = _compile(part, options | own)
        return plan, graphs

    try:
        plan, graphs = compile_graphs(Loading(trust_remote_code))
    except NeedsWeights as error:
        if not isinstance(model, str | os.PathLike):
            raise
        report(f"the weights have to be in memory: {error.refusals[0].reason}")
        plan, graphs = compile_graphs(Loading(trust_remote_code, streams_weights=False))

    def fill(folder: Path) -> None:
        plan.write_side_files(folder)
        for file, program in graphs.items():
            report(f"writing {file}")
            (folder / file).parent.mkdir(exist_ok=True)
            writing = replace(
                program._options, external_data=external_data, data_suffix=layouts.DATA_SUFFIX
            )
            program._compiled.save(os.fsencode(folder / file), writing)
        if layout == "transformers.js":
            layouts.describe_for_javascript(
                folder, graphs, half_cache=precision == "float16" and not keep_io_types
            )
        (file, program), *others = graphs.items()
        if for_genai and not others and "past_key_values.0.key" in program.input_names:
            _write_genai_config(folder, plan.parts[0], file, program)
        elif for_genai:
            warn("there is no genai_config.json, since that is only for a decoder with a cache")

    layouts.replace_folder(destination, plan.task, fill)
    files = {name: (destination / name).stat().st_size for name in layouts.files_in(destination)}
    notes = [note for program in graphs.values() for note in program.notes]
    return ExportedFolder(destination, plan.task, files, graphs, notes)
