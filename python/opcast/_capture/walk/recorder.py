"""Puts each ATen call on the tape, and gives Python its results."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ... import _native
from ..._errors import InternalError, Note, UnsupportedError
from .. import internals
from ..custom import Translations
from ..functions import qualified_name
from . import nodes
from .decisions import Decisions
from .numbers import number
from .opaque import declared_results
from .requirements import EQUAL_SIZES, FAIL_ON_DATA, error_of, raise_as_pytorch_would
from .signals import Broken
from .syntax import is_caught
from .tensors import Entry, RealTensors, Traced, traced

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN = frozenset(
    (bool, int, float, complex, str, type(None))
    + (torch.dtype, torch.device, torch.layout, torch.memory_format)
)
_LARGEST_COMPUTED = 1 << 24
# These change their arguments though their schemas do not say so.
_NEVER_COMPUTED = ("batch_norm", "instance_norm", "embedding", "rrelu")


@dataclass(frozen=True)
class Operator:
    name: str
    native: _native.Operator
    has_rule: bool
    is_translated: bool  # by the user, into torch ops or an ONNX function
    may_compute: bool
    written: tuple[tuple[int, str], ...]  # the places and names of the arguments that it changes
    returns: tuple[str, ...]
    returns_written: bool
    error: type[Exception] | None  # that it raises on some inputs


class _Operands:
    """A call's arguments as the tape takes them."""

    def __init__(self, recorder: Recorder, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._recorder = recorder
        self.real: list[Entry] = []
        self.traced: list[Traced] = []
        self.has_dynamic_number = False
        self.args = [each if type(each) in _PLAIN else self.convert(each) for each in args]
        self.kwargs = {key: self.convert(each) for key, each in kwargs.items()}

    def convert(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is Traced:
            self._recorder.decisions.require_current(value.path)
            self.traced.append(value)
            return value.ref
        if issubclass(kind, torch.Tensor):
            self.real.append(self._recorder.real.entry(value))
            return self.real[-1].ref
        if issubclass(kind, list | tuple):
            return [each if type(each) is int else self.convert(each) for each in value]
        if issubclass(kind, _SYMBOLIC):
            self.has_dynamic_number = True
            return value.node.current()
        if issubclass(kind, torch.Generator):
            return None
        self._recorder.decisions.give_up(f"an op takes a {kind.__name__}")

    def are_known(self) -> bool:
        is_dynamic = self.traced or self.has_dynamic_number
        return not is_dynamic and all(entry.block.is_known for entry in self.real)

    def device(self) -> torch.device:
        named = (each for each in (*self.args, *self.kwargs.values()) if type(each) is torch.device)
        device = next(named, None)
        if device is None:
            with internals.unobserved():
                devices = [each.home for each in self.traced] or [
                    entry.tensor.device for entry in self.real
                ]
            device = next((each for each in devices if each.type != "cpu"), None)
        return torch.device("cpu") if device is None or device.type == "meta" else device


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _is_small(result: Any) -> bool:
    elements = 0
    for ref in _leaves(result):
        if isinstance(ref, _native.Ref):
            elements += torch.Size([n if type(n) is int else 1 for n in ref.shape]).numel()
    return elements <= _LARGEST_COMPUTED


class Recorder:
    def __init__(
        self,
        decisions: Decisions,
        real: RealTensors,
        translations: Translations,
        *,
        decomposes: bool,
    ) -> None:
        self.decisions, self.real, self.translations = decisions, real, translations
        self.queries: dict[Any, Callable[..., Any]] = {}
        self.observing: Callable[[], Any] = contextlib.nullcontext
        self._decomposes = decomposes
        self._operators: dict[Any, Operator] = {}
        self._expanding: list[Any] = []
        self._composite: Any = None

    def ref(self, value: Any) -> Any:
        """A tensor or a number as the tape takes it."""
        return _Operands(self, (), {}).convert(value)

    def op_names(self) -> set[str]:
        return {operator.name.partition(".")[0] for operator in self._operators.values()}

    def is_decomposing(self, op: Any) -> bool:
        """`op.decompose` reaches a function mode as a plain call of the op."""
        return bool(self._expanding) and op is self._expanding[-1] and op is self._composite

    def is_known(self, tensor: torch.Tensor) -> bool:
        return type(tensor) is not Traced and self.real.entry(tensor).block.is_known

    def sources_of(self, tensor: torch.Tensor) -> Sequence[Entry]:
        if isinstance(tensor, Traced):
            return tensor.sources
        entry = self.real.entry(tensor)
        return [entry, *entry.sources]

    def _follow_views(self, value: Any, first: Any) -> Any:
        """A write to a view of a real tensor makes that tensor's values unknown."""
        for operand in _leaves(first):
            if not isinstance(operand, torch.Tensor) or not (sources := self.sources_of(operand)):
                continue
            for result in _leaves(value):
                is_tensor = type(result) is Traced
                if is_tensor and self.decisions.tape.may_share(result.ref, self.ref(operand)):
                    result.sources = [*result.sources, *sources]
        return value

    def wrap(self, result: Any, device: torch.device) -> Any:
        if type(result) is list:
            return [self.wrap(item, device) for item in result]
        if type(result) is _native.Ref and result.is_tensor:
            return traced(self, result, device)
        return number(self.decisions, result)

    def _describe(self, op: Any) -> Operator:
        schema, name = internals.schema_of(op), str(op.name())
        written = tuple(
            (index, each.name)
            for index, each in enumerate(schema.arguments)
            if each.alias_info and each.alias_info.is_write
        )
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        return Operator(
            name,
            self.decisions.tape.operator(name, str(schema)),
            _native.has_rule(name),
            op in self.translations.functions or op in self.translations.onnx_functions,
            name.startswith("aten::")
            and not is_random
            and not any(part in name for part in _NEVER_COMPUTED),
            written,
            tuple(str(each.type) for each in schema.returns),
            any(each.alias_info and each.alias_info.is_write for each in schema.returns),
            error_of(op, name),
        )

    def dispatch(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """For a call that comes from PyTorch's dispatcher."""
        stand_ins = self.decisions.stand_ins
        if stand_ins.pending:
            args = stand_ins.put_back(args)
            kwargs = {key: stand_ins.put_back(value) for key, value in kwargs.items()}
        if (query := self.queries.get(op)) is not None:
            return query(self, *args, **kwargs)
        return self.call(op, *args, **kwargs)

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(op, args, kwargs)
        except InternalError as error:
            signal = Broken()
            signal.__cause__ = error
            self.decisions.stop(signal)

    def _call(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operator = self._operators.get(op) or self._operators.setdefault(op, self._describe(op))
        operands = _Operands(self, args, kwargs)
        if operator.error and (operands.traced or operands.has_dynamic_number):
            self._foresee_error(operator.name, operator.error, args, kwargs)
        if operator.is_translated and op not in self._expanding:
            return self._translate(op, operator, operands, args, kwargs)
        try:
            result = self._record(operator, operands, None)
        except UnsupportedError as error:
            if self._decomposes and (function := self._decomposition(op, operator)):
                return self._expand(op, function, args, kwargs)
            result = self._record_opaque(operator, operands, str(error))
        else:
            if len(operator.returns) > 1 and None in result:
                result = self._record_opaque(operator, operands, "a result is missing")
        if operator.name in EQUAL_SIZES and self.decisions.axes:
            self._assume_equal(EQUAL_SIZES[operator.name](*args, **kwargs))
        if operator.written:
            value = self._after_write(op, operator, operands, args, kwargs, result)
        else:
            value = self._results(op, operator, operands, args, kwargs, result)
        return tuple(value) if len(operator.returns) > 1 else value

    def _foresee_error(
        self, name: str, error: type[Exception], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        """An error that the model handles is a decision like any other."""
        if not is_caught(error):
            return
        if name in FAIL_ON_DATA:
            message = f"the model handles the error of {name}; the file takes it never to fail"
            self.decisions.notes.append(Note("capture", message, self.decisions.place()[1]))
        else:
            own = {key: self._own_numbers(value) for key, value in kwargs.items()}
            raise_as_pytorch_would(name, error, self._own_numbers(args), own)

    def _own_numbers(self, value: Any) -> Any:
        """PyTorch's C++ gives a dynamic number back in a class of its own."""
        if type(value) in (list, tuple):
            return [self._own_numbers(item) for item in value]
        return number(self.decisions, value.node.value) if type(value) in _SYMBOLIC else value

    def _translate(
        self,
        op: Any,
        operator: Operator,
        operands: _Operands,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        decisions, translations = self.decisions, self.translations
        declared = declared_results(decisions, operator.name, operands.args, operands.kwargs)
        if op in translations.functions:
            result = self._expand(op, translations.functions[op], args, kwargs)
            nodes.require_same_types(decisions, operator.name, result, declared)
            return result
        if declared is None:
            decisions.give_up(f"the results of {operator.name} have no known types")
        function = translations.onnx_functions[op]
        arguments = nodes.function_arguments(decisions, function, operands.args, operands.kwargs)
        name = qualified_name(function)
        result = nodes.record_node(decisions, translations, name, arguments, declared)
        value = self.wrap(result, operands.device())
        return tuple(value) if len(operator.returns) > 1 else value

    def _assume_equal(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for size, needed in pairs:
            if type(size) is not int and type(needed) is int:
                self.decisions.take_for_granted(self.decisions.scalar("eq", self.ref(size), needed))

    def _record(self, operator: Operator, operands: _Operands, declared: Any) -> Any:
        decisions = self.decisions
        place = decisions.place()[0]
        return decisions.tape.call(operator.native, operands.args, operands.kwargs, place, declared)

    def _record_opaque(self, operator: Operator, operands: _Operands, reason: str) -> Any:
        if "share memory" in reason:
            self.decisions.give_up(f"{operator.name}: {reason}")
        if operator.has_rule and operands.has_dynamic_number:
            self.decisions.unjoin_numbers()
        declared = declared_results(self.decisions, operator.name, operands.args, operands.kwargs)
        if declared is not None:
            with contextlib.suppress(UnsupportedError):
                return self._record(operator, operands, declared)
        self.decisions.give_up(f"{operator.name}: {reason}")

    def _decomposition(self, op: Any, operator: Operator) -> Callable[..., Any] | None:
        is_mapped = operator.name in self.translations.nodes
        if operator.has_rule or is_mapped or op in self._expanding:
            return None
        if operator.name.startswith("aten::_foreach_"):
            return internals.each_of(
                operator.name.removeprefix("aten::_foreach_").partition(".")[0]
            )
        return internals.decomposition_of(op)

    def _expand(
        self, op: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        own = self._own_numbers
        outer = self.decisions.expanded_op
        self.decisions.expanded_op = outer or op.name()
        self._expanding.append(op)
        self._composite = op if function == op.decompose else None
        try:
            with self.observing():
                result = function(*own(args), **{key: own(each) for key, each in kwargs.items()})
        except Exception as error:
            self.decisions.give_up(f"{op.name()} could not be expanded: {error}")
        finally:
            self._expanding.pop()
            self.decisions.expanded_op = outer
        if result is NotImplemented:
            self.decisions.give_up(f"{op.name()} could not be expanded")
        return result

    def _results(
        self,
        op: Any,
        operator: Operator,
        operands: _Operands,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: Any,
    ) -> Any:
        first = operands.args[0] if args else None
        is_tensor = type(result) is _native.Ref and result.is_tensor
        if is_tensor and type(first) is _native.Ref and self.decisions.tape.is_same(first, result):
            return args[0]
        is_meta = getattr(kwargs.get("device"), "type", "") == "meta"
        if not (operator.may_compute and operands.are_known() and _is_small(result)) or is_meta:
            value = self._follow_views(self.wrap(result, operands.device()), args[:1])
            return self._as_operands(value, operands.traced) if type(first) is list else value
        with internals.computing():
            value = op(*args, **kwargs)
            return self._adopt(value, result, [entry.tensor for entry in operands.real])

    def _as_operands(self, value: Any, operands: list[Traced]) -> Any:
        """An op on a list may hand back its members, and a later `t_()` changes both names."""
        if type(value) is list:
            return [self._as_operands(item, operands) for item in value]
        is_same = self.decisions.tape.is_same
        same = (each for each in operands if type(value) is Traced and is_same(each.ref, value.ref))
        return next(same, value)

    def _adopt(self, value: Any, result: Any, operands: list[torch.Tensor]) -> Any:
        if isinstance(value, list | tuple):
            return [self._adopt(*pair, operands) for pair in zip(value, result, strict=True)]
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided or value.is_quantized or value.is_meta:
            return self.wrap(result, torch.device("cpu"))
        if any(value is operand for operand in operands):
            value = value.detach()
        self.real.add_result(value, result)
        return value

    def _after_write(
        self,
        op: Any,
        operator: Operator,
        operands: _Operands,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: Any,
    ) -> Any:
        places = [args[i] if i < len(args) else kwargs.get(key) for i, key in operator.written]
        targets = [target for target in _leaves(places) if target is not None]
        entries = [entry for target in targets for entry in self.sources_of(target)]
        may_compute = operator.may_compute and operator.returns_written and operands.are_known()
        is_computed = may_compute and all(map(self.real.may_write, entries))
        if is_computed:
            with internals.computing():
                op(*args, **kwargs)
        else:
            for entry in entries:
                self.real.mark_written(entry)
        if not operator.returns_written:
            return self.wrap(result, operands.device())
        may_reshape = torch.Tag.inplace_view in op.tags or operator.written[0][0] > 0
        for target, ref in zip(targets, _leaves(result), strict=False) if may_reshape else ():
            if is_computed:
                self.real.rebind(target, ref)
            else:
                self.retype(target, ref)
        return places[0] if len(operator.returns) == 1 else places

    def retype(self, tensor: torch.Tensor, ref: _native.Ref) -> None:
        """Makes the object stand for a tensor that may have another shape."""
        old = self.ref(tensor)
        tape = self.decisions.tape

        def spelled(shape: Sequence[Any]) -> list[Any]:
            return [size if type(size) is int else tape.text(size) for size in shape]

        if tape.is_same(old, ref) and spelled(old.shape) == spelled(ref.shape):
            return
        if not isinstance(tensor, Traced) or old.dtype != ref.dtype:
            self.decisions.give_up("the model changes the shape or dtype of a tensor in place")
        if tensor.path is not self.decisions.path:
            self.decisions.widen(self.decisions.path.key)
        tensor.become(ref)
