"""Runs a graph that the compiler has written on the user's data, and describes its outputs.

src/precision/calibration.h gives the names of the outputs and the form of the answer.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import RunError, UsageError
from .._options import PrecisionOptions
from . import sessions
from .data_file import read_cases

if TYPE_CHECKING:
    from .segment_feeds import SegmentFeeds

_Cases = Mapping[str, Mapping[str, Any]]
CalibrationData = str | os.PathLike[str] | Iterable[Any]

_ANSWER_VERSION = 1


def precision_options(
    precision: Any,
    keep_io_types: bool,
    keep_precision: str | Sequence[str] | None,
    quantize: str | None,
    block_size: int | None,
    calibration: Calibration | None,
) -> PrecisionOptions:
    """From the arguments of the same names."""
    return PrecisionOptions(
        None if precision is None else str(precision).removeprefix("torch."),
        bool(keep_io_types),
        [keep_precision] if isinstance(keep_precision, str) else list(keep_precision or ()),
        quantize,
        block_size,
        calibration,
    )


class Calibration:
    def __init__(self, data: CalibrationData, *, shows_progress: bool = True) -> None:
        # A live model sets this, to name the tensors in arguments like its example's.
        self.name_inputs: Callable[[Any], Mapping[str, Any]] | None = None
        self._shows_progress = shows_progress
        self._feeds: _Cases = {}
        self._segments: SegmentFeeds | None = None
        self._is_file = isinstance(data, str | os.PathLike)
        self._batches: Iterable[tuple[str, Any]]
        if isinstance(data, str | os.PathLike):
            self._batches = read_cases(os.fspath(data)).items()
        elif isinstance(data, Mapping) or hasattr(data, "shape") or not _is_iterable(data):
            raise UsageError(
                f"`calibration` is an iterable of batches or an .npz file, not a "
                f"{type(data).__name__}; put a single batch in a list"
            )
        else:
            self._batches = ((f"batch {index}", batch) for index, batch in enumerate(data))

    def pass_through(self, bundle: str | os.PathLike[str]) -> None:
        """From now on the graphs are segments of the model whose bundle this is."""
        from .segment_feeds import SegmentFeeds

        self._segments = SegmentFeeds(bundle)
        self._run(self._segments.ports, self._cases(self._segments.ports), self._segments.record)

    def __call__(self, model: bytes) -> bytes:
        numpy = sessions.require_module("numpy", "calibration")
        from .observations import Observation

        session = sessions.open_session(os.fsdecode(model), optimize=False)
        observations = [Observation(port.name) for port in session.get_outputs()]

        def observe(feeds: Mapping[str, Any]) -> None:
            for observation, output in zip(observations, sessions.run(session, feeds), strict=True):
                observation.add(output)

        ports = session.get_inputs()
        if self._segments is None:
            self._run(ports, self._cases(ports), observe)
        else:
            calls = self._segments.of_segment(port.name for port in ports)
            self._run(ports, {f"call {i}": feeds for i, feeds in enumerate(calls)}, observe)
        lists = (numbers for each in observations for numbers in each.lists())
        parts = [[_ANSWER_VERSION], *(part for each in lists for part in ([len(each)], each))]
        return bytes(numpy.concatenate(parts, dtype=numpy.float64))

    def _cases(self, ports: Sequence[Any]) -> _Cases:
        # An iterator can be read only once, and one conversion may need several runs.
        self._feeds = self._feeds or dict(self._checked_feeds(ports))
        if not self._feeds:
            raise UsageError("the calibration data is empty")
        return self._feeds

    def _run(
        self, ports: Sequence[Any], cases: _Cases, run: Callable[[Mapping[str, Any]], None]
    ) -> None:
        try:
            for done, (label, feeds) in enumerate(cases.items()):
                self._show(f"calibrating: {done} of {len(cases)} batches")
                try:
                    run({p.name: _as_input(p, feeds[p.name]) for p in ports if p.name in feeds})
                except RunError as error:
                    raise UsageError(f"the calibration data ({label}) fails: {error}") from error
        finally:
            self._show("")

    def _show(self, text: str) -> None:
        if self._shows_progress and sys.stderr is not None and sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def _checked_feeds(self, ports: Sequence[Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
        names = [port.name for port in ports]
        for label, batch in self._batches:
            where = "the calibration data" + ("" if label == "--data" else f" ({label})")
            feeds = self._by_name(batch, names, where)
            if names and not feeds:
                raise UsageError(f"{where} is empty")
            if unknown := feeds.keys() - set(names):
                raise UsageError(
                    f"{where} has '{min(unknown)}', and the model's inputs are {', '.join(names)}"
                )
            for port in ports:
                if port.name not in feeds and not port.type.startswith("optional"):
                    raise UsageError(f"{where} has nothing for the input '{port.name}'")
            arrays = {
                port.name: _checked(port, feeds[port.name], f"'{port.name}' in {where}")
                for port in ports
                if feeds.get(port.name) is not None
            }
            if arrays and not any(getattr(each, "size", 1) for each in arrays.values()):
                raise UsageError(f"{where} is empty")
            yield label, arrays

    def _by_name(self, batch: Any, names: Sequence[str], where: str) -> Mapping[str, Any]:
        if self._is_file:
            # As for `verify --data`, inputs may be numbered, and expected outputs may be there.
            numbered = {f"{stem}{i}": n for stem in ("in", "arr_") for i, n in enumerate(names)}
            feeds = {k if k in names else numbered.get(k, k): v for k, v in batch.items()}
            return {n: feeds[n] for n in names} if feeds.keys() >= set(names) else feeds
        if isinstance(batch, Mapping) and (not self.name_inputs or batch.keys() == set(names)):
            return batch
        if self.name_inputs:
            try:
                return self.name_inputs(batch)
            except (UsageError, TypeError) as error:
                raise UsageError(f"{where} is not like the example: {error}") from error
        values = batch if isinstance(batch, tuple | list) else (batch,)
        if len(values) > len(names):
            raise UsageError(f"{where} has {len(values)} inputs, and the model {len(names)}")
        return dict(zip(names, values, strict=False))


def _is_iterable(data: Any) -> bool:
    return isinstance(data, Iterable) or hasattr(data, "__getitem__")


def _checked(port: Any, value: Any, what: str) -> Any:
    """A copy of the value, since a loader may fill the same tensor again."""
    if port.type.startswith("seq"):
        return value
    numpy = sys.modules["numpy"]
    array = numpy.array(sessions.to_array(value))
    dtype = sessions.element_type(port)
    if array.dtype.kind not in ("f" if "float" in dtype else "iub"):
        raise UsageError(f"{what} is {array.dtype}, and the model takes {dtype}")
    fits = array.ndim == len(port.shape) and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(array.shape, port.shape, strict=True)
    )
    if not fits:
        shape = ", ".join(str("?" if size is None else size) for size in port.shape)
        raise UsageError(f"{what} has the shape {list(array.shape)}, and the model takes [{shape}]")
    is_mask = (array == 0).any() and ((array == 0) | (array == -numpy.inf)).all()
    if not is_mask and not numpy.isfinite(array).all():
        raise UsageError(f"{what} has values that are NaN or infinite")
    return array


def _as_input(port: Any, value: Any) -> Any:
    """NumPy saves float64 and int64 unless told otherwise, and the graph may be in float16."""
    dtype = sessions.element_type(port)
    return value if isinstance(value, list) or dtype == "bfloat16" else value.astype(dtype)
