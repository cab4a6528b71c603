"""Settles each decision that Python takes on a size or on data, for the path being walked."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any, NoReturn

import torch

from ... import _native
from ..._errors import PACKAGE_FOLDER, Note, Origin, Refusal, UnsupportedError
from ..source import is_users, is_worth_naming, origin_at
from .shims import Shims
from .signals import Again, CannotWalk, Refused, Signal
from .statements import Statements

MOST_CASES = 64  # of a number that Python needs to know, such as a loop's count
MOST_DECISIONS = 200  # on one path through one scope


@dataclass
class Lessons:
    """What earlier tries at the same walk have shown."""

    shims: Shims = field(default_factory=Shims)
    scopes: set[Hashable] = field(default_factory=set)  # that take decisions
    unjoinable: set[Hashable] = field(default_factory=set)  # whose paths an outer scope must join
    static_axes: set[str] = field(default_factory=set)
    states: set[int] = field(default_factory=set)  # the ids of the weights that the model changes
    warm_ups: int = 0
    statements: Statements = field(default_factory=Statements)
    # Set once the paths are too many: statements then join constants too, into dynamic values.
    joins_constants: bool = False
    # Set once deciding what `squeeze` or `chunk` gives has failed: their rules then note the size.
    leaves_counts_to_rules: bool = False
    placeholders: set[Any] = field(default_factory=set)  # Functions whose symbolic must be used
    inlined: set[str] = field(default_factory=set)  # Functions whose symbolic is not used


@dataclass(frozen=True)
class Decision:
    holds: bool
    in_the_example: bool | None  # None if it depends on data
    step: int
    origin: Origin
    text: str
    codes: frozenset[CodeType]  # of the user's functions that were running inside its scope


class Path:
    """One run through a scope. What it made may be used only while it `is_current`."""

    def __init__(self, key: Hashable, mark: _native.Mark, forced: list[bool]) -> None:
        self.key, self.mark, self.forced = key, mark, forced
        self.taken: list[Decision] = []
        self.is_current = True


@dataclass(frozen=True)
class Site:
    """A call that is in progress, and could be a scope."""

    key: Hashable | type
    module: str
    module_class: str


class StandIns:
    """Some ops take a plain number, which PyTorch reads before the walk sees the call.

    A dynamic one gets there as a number that no model uses, and is put back in the call.
    """

    _FIRST = 0x5EED << 32

    def __init__(self) -> None:
        self.pending: dict[int, Any] = {}
        self._sources: dict[int, tuple[Any, int]] = {}
        self._unused: set[int] = set()

    def offer(self, source: Any, number: Any) -> int:
        _, key = self._sources.setdefault(id(source), (source, self._FIRST + len(self._sources)))
        self.pending[key] = number
        self._unused.add(key)
        return key

    def put_back(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return [self.put_back(item) for item in value]
        if type(value) in (int, float) and value in self.pending:
            self._unused.discard(value)
            return self.pending[value]
        return value

    def settle(self) -> bool:
        """Forgets them, and says whether each has reached a call."""
        were_used = not self._unused
        self.pending, self._sources, self._unused = {}, {}, set()
        return were_used


def caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    return frame


def _codes_in_scope() -> frozenset[CodeType]:
    codes = set()
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if is_users(frame.f_code.co_filename):
            codes.add(frame.f_code)
        elif frame.f_code.co_name == "_run_path":
            break
    return frozenset(codes)


class Decisions:
    def __init__(self, lessons: Lessons, optional_axes: set[str], root_class: str) -> None:
        self.lessons = lessons
        self.tape = _native.Recording(str(torch.get_default_dtype()).removeprefix("torch."))
        self.thread = threading.get_ident()
        self.path = Path(None, self.tape.mark(), [])
        self.paths: list[Path] = []  # every one that has begun, in order
        self.sites = [Site(None, "", root_class)]
        self.expanded_op = ""  # The model's own call, while its decomposition or translation runs.
        self.signal: Signal | None = None
        self.joined_numbers: set[Hashable] = set()
        self.joined_sizes: set[Hashable] = set()  # the scopes whose paths gave other shapes
        self.branching: set[Hashable] = set()  # the scopes that made an If
        self.left_unbound: dict[str, Hashable] = {}  # variables, with the scope that did it
        self.inputs: list[_native.Ref] = []
        self.axes: dict[str, _native.Ref] = {}
        self.last_narrowed: dict[str, Origin] = {}
        self.stand_ins = StandIns()
        self.has_decided_counts = self.has_checks = False
        self.notes: list[Note] = []
        self._shown: set[int] = set()
        self._optional_axes = optional_axes
        self._places: dict[Hashable, tuple[_native.Place, Origin]] = {}

    def stop(self, signal: Signal) -> NoReturn:
        """The signal is kept too, in case the model has a bare `except`."""
        self.signal = self.signal or signal
        raise signal

    def give_up(self, reason: str) -> NoReturn:
        self.stop(CannotWalk(reason, self.place()[1]))

    def refuse(self, reason: str, advice: str, *, is_on_data: bool = False) -> NoReturn:
        self.stop(Refused(Refusal(reason, advice, self.place()[1]), is_on_data=is_on_data))

    def place(self) -> tuple[_native.Place, Origin]:
        """The user's line that is running. In PyTorch's own layers, that is the call to export."""
        frame = sys._getframe(1)
        while frame.f_back and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        innermost = frame
        while frame.f_back and not is_worth_naming(frame.f_code.co_filename):
            frame = frame.f_back
        code, site = frame.f_code, self.sites[-1]
        key = (id(code), frame.f_lasti, site.module, self.expanded_op)
        if key not in self._places:
            line = origin_at(code.co_filename, frame.f_lineno)
            origin = replace(
                line, op=self.expanded_op, module=site.module, module_class=site.module_class
            )
            self._places[key] = (_native.Place(origin), origin)
        self._cover(innermost)
        return self._places[key]

    def show_number(self) -> None:
        """The model is about to see a dynamic number, whose type it may test."""
        self._cover(caller())

    def _cover(self, frame: FrameType) -> None:
        if id(frame.f_code) not in self._shown:
            self._shown.add(id(frame.f_code))
            if self.lessons.shims.cover_type_tests(frame.f_code, frame.f_globals):
                self.stop(Again())

    def require_current(self, path: Path) -> None:
        if threading.get_ident() != self.thread:
            self.stop(CannotWalk("the model computes on another thread"))
        if path.is_current:
            return
        if path in self.paths and path.key is not None and path.key not in self.lessons.unjoinable:
            self.lessons.unjoinable.add(path.key)
            self.stop(Again())
        self.give_up("the model keeps a value in a place that the walk cannot restore")

    def widen(self, key: Hashable) -> None:
        """Leaves a scope's decisions to the one around it, if there is one."""
        if key is not None:
            self.lessons.unjoinable.add(key)
            self.stop(Again())

    def narrow(self, taken: Iterable[Decision]) -> None:
        """Starts again with a scope for each statement around these decisions, if that is new."""
        if self.lessons.statements.split(code for each in taken for code in each.codes):
            self.stop(Again())

    def scalar(self, name: str, *operands: Any) -> Any:
        try:
            return self.tape.scalar(name, operands, self.place()[0])
        except UnsupportedError as error:
            self.give_up(str(error))

    def _retry_with_shims(self, frame: FrameType, *only: str) -> None:
        if self.lessons.shims.install(frame, only=only):
            self.stop(Again())

    def retry_with_shims(self) -> None:
        frame = caller()
        self._retry_with_shims(frame)
        if self.lessons.statements.redirect_calls(frame.f_code):
            self.stop(Again())

    def _require_scope(self) -> None:
        key = next(s.key for s in reversed(self.sites) if s.key not in self.lessons.unjoinable)
        if key != self.path.key:
            self.lessons.scopes.add(key)
            self.stop(Again())

    def known(self, condition: _native.Ref | bool) -> bool | None:
        return condition if isinstance(condition, bool) else self.tape.decide(condition)

    def decide(self, condition: _native.Ref | bool) -> bool:
        if (known := self.known(condition)) is not None:
            return known
        assert not isinstance(condition, bool)
        self._retry_with_shims(caller(), "min", "max")
        self._require_scope()
        path, origin = self.path, self.place()[1]
        example, count = self.tape.in_the_example(condition), len(path.taken)
        if count == MOST_DECISIONS:
            self.refuse_paths(path.taken)
        holds = path.forced[count] if count < len(path.forced) else example is not False
        text = self.tape.condition_text(condition)
        step = self.tape.steps_since(path.mark)
        path.taken.append(Decision(holds, example, step, origin, text, _codes_in_scope()))
        self._assume(condition, holds)
        return holds

    def take_for_granted(self, condition: _native.Ref | bool) -> None:
        """For a condition without which PyTorch would have raised."""
        if not isinstance(condition, bool) and self.known(condition) is None:
            self._assume(condition, True)

    def _assume(self, condition: _native.Ref, holds: bool) -> None:
        place, origin = self.place()
        open_axes = [name for name in self.axes if not self._is_fixed(name)]
        self.tape.assume(condition, holds, place)
        self.last_narrowed |= dict.fromkeys(filter(self._is_fixed, open_axes), origin)

    def _is_fixed(self, axis: str) -> bool:
        low, high = self.tape.limits(self.axes[axis])
        return low == high

    def join_constants(self) -> None:
        if not self.lessons.joins_constants and self.lessons.unjoinable:
            self.lessons.joins_constants = True
            self.lessons.unjoinable.clear()
            self.stop(Again())

    def refuse_paths(self, taken: list[Decision]) -> NoReturn:
        """Unless smaller scopes may still help."""
        self.narrow(taken)
        self.join_constants()
        last = taken[-1]
        is_on_data = last.in_the_example is None
        reason = "the paths through this loop or these decisions are too many to follow"
        advice = "write the loop with torch.while_loop, or script it with torch.jit.script"
        if not is_on_data:
            advice += "; or give axis_ranges that leave fewer sizes"
        self.stop(Refused(Refusal(reason, advice, last.origin), is_on_data=is_on_data))

    def few_values(self, number: _native.Ref) -> list[int] | None:
        """Each value that an integer may have on this path, in order, unless they are many."""
        return self.tape.values(number, MOST_CASES)

    def pin(self, number: _native.Ref, use: str = "needs a plain number") -> int:
        """The value of an integer on this path. Each value that it can have is a path."""
        values = self.few_values(number)
        if values is None or len(values) > 1:
            self.retry_with_shims()
        if values is None:
            self.refuse_number(number, use)
        while (half := len(values) // 2) > 0:
            is_low = self.decide(self.scalar("lt", number, values[half]))
            values = values[:half] if is_low else values[half:]
        self.take_for_granted(self.scalar("eq", number, values[0]))
        return values[0]

    def unjoin_numbers(self) -> None:
        """A number that came out of an If may be a constant on each of its sides."""
        if joined := self.joined_numbers - self.lessons.unjoinable:
            self.lessons.unjoinable |= joined
            self.stop(Again())

    def refuse_number(self, number: _native.Ref, use: str) -> NoReturn:
        lessons = self.lessons
        is_size = number.dtype == "int64" and self.tape.example(number) is not None
        axes = self.tape.axes_of(number) if is_size else []
        if not is_size:
            self.unjoin_numbers()
        if optional := (set(axes) & self._optional_axes) - lessons.static_axes:
            lessons.static_axes |= optional
            self.stop(Again())
        if is_size:
            names = " and ".join(f"'{name}'" for name in axes)
            fixed = self.axes.get(axes[0], number) if len(axes) == 1 else number
            reason = (
                f"the axis {names} cannot stay dynamic: the model fixes it at "
                f"{self.tape.example(fixed)}, since this line {use} for {self.tape.text(number)}"
            )
            advice = (
                f"compute with whole tensors instead; or give axis_ranges that leave at most "
                f"{MOST_CASES} values; or leave the axis out of the dynamic ones"
            )
        else:
            reason = f"this line {use} for a value that is known only when the model runs"
            advice = (
                "compute with whole tensors instead, or script that part with torch.jit.script; or "
                "pass dynamo=False to accept the example's value"
            )
        self.refuse(reason, advice, is_on_data=not is_size)
