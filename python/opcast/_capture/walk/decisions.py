"""Settles each decision that Python takes on a size or on data, for the path being walked."""

from __future__ import annotations

import sys
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, NoReturn

from ... import _native
from ..._errors import PACKAGE_FOLDER, Origin, Refusal, UnsupportedError
from ..source import is_users, origin_at
from .shims import Shims
from .signals import Again, CannotWalk, Refused, Signal

MOST_CASES = 16  # of a number that Python needs to know, such as a loop's count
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


@dataclass(frozen=True)
class Decision:
    holds: bool
    in_the_example: bool | None  # None if it depends on data
    step: int
    origin: Origin
    text: str


class Path:
    """One run through a scope. What it made may be used only while it `is_current`."""

    def __init__(self, key: Hashable, mark: _native.Mark, forced: list[bool]) -> None:
        self.key, self.mark, self.forced = key, mark, forced
        self.taken: list[Decision] = []
        self.is_current = True


@dataclass(frozen=True)
class Site:
    """A call that is in progress, and could be a scope."""

    key: Hashable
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


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    return frame


class Decisions:
    def __init__(self, lessons: Lessons, optional_axes: set[str], root_class: str) -> None:
        self.lessons = lessons
        self.tape = _native.Recording()
        self.thread = threading.get_ident()
        self.path = Path(None, self.tape.mark(), [])
        self.paths: list[Path] = []  # every one that has begun, in order
        self.sites = [Site(None, "", root_class)]
        self.signal: Signal | None = None
        self.joined_numbers: set[Hashable] = set()
        self.left_unbound: set[Hashable] = set()
        self.inputs: list[_native.Ref] = []
        self.axes: dict[str, _native.Ref] = {}
        self.last_narrowed: dict[str, Origin] = {}
        self.stand_ins = StandIns()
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
        code, site = frame.f_code, self.sites[-1]
        key = (id(code), frame.f_lasti, site.module)
        if key not in self._places:
            if "type" in code.co_names and self.axes:
                self._retry_with_shims(frame, "type")
            line = origin_at(code.co_filename, frame.f_lineno)
            origin = replace(line, module=site.module, module_class=site.module_class)
            self._places[key] = (_native.Place(origin), origin)
        return self._places[key]

    def require_current(self, path: Path) -> None:
        if threading.get_ident() != self.thread:
            self.stop(CannotWalk("the model computes on another thread"))
        if path.is_current:
            return
        if path in self.paths and path.key is not None and path.key not in self.lessons.unjoinable:
            self.lessons.unjoinable.add(path.key)
            self.stop(Again())
        self.give_up("the model keeps a value in a place that the walk cannot restore")

    def widen(self) -> None:
        """Leaves this scope's decisions to the one around it, if there is one."""
        if self.path.key is not None:
            self.lessons.unjoinable.add(self.path.key)
            self.stop(Again())

    def narrow_scope(self, key: Hashable) -> None:
        pass

    def scalar(self, name: str, *operands: Any) -> Any:
        try:
            return self.tape.scalar(name, operands, self.place()[0])
        except UnsupportedError as error:
            self.give_up(str(error))

    def _retry_with_shims(self, frame: FrameType, *only: str) -> None:
        if self.lessons.shims.install(frame, only=only):
            self.stop(Again())

    def retry_with_shims(self) -> None:
        self._retry_with_shims(_caller())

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
        self._retry_with_shims(_caller(), "min", "max")
        self._require_scope()
        path, origin = self.path, self.place()[1]
        example, count = self.tape.in_the_example(condition), len(path.taken)
        if count == MOST_DECISIONS:
            self.refuse_loop(origin, is_on_data=example is None)
        holds = path.forced[count] if count < len(path.forced) else example is not False
        text = self.tape.condition_text(condition)
        step = self.tape.steps_since(path.mark)
        path.taken.append(Decision(holds, example, step, origin, text))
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

    def refuse_loop(self, origin: Origin, *, is_on_data: bool) -> NoReturn:
        reason = "the paths through this loop or these decisions are too many to follow"
        advice = (
            "write the loop with torch.while_loop or script it with torch.jit.script, or select "
            "with torch.where"
        )
        self.stop(Refused(Refusal(reason, advice, origin), is_on_data=is_on_data))

    def few_values(self, number: _native.Ref) -> range | None:
        low, high = self.tape.limits(number)
        is_few = low is not None and high is not None and high - low < MOST_CASES
        return range(low, high + 1) if is_few else None  # type: ignore[arg-type,operator]

    def pin(self, number: _native.Ref, use: str = "needs a plain number") -> int:
        """The value of an integer on this path. Each value that it can have is a path."""
        values = self.few_values(number)
        if values is not None and len(values) == 1:
            return values[0]
        self.retry_with_shims()
        if values is None:
            self.refuse_number(number, use)
        cases = (value for value in values[:-1] if self.decide(self.scalar("eq", number, value)))
        return next(cases, values[-1])

    def refuse_number(self, number: _native.Ref, use: str) -> NoReturn:
        lessons = self.lessons
        is_size = number.dtype == "int64" and self.tape.example(number) is not None
        axes = self.tape.axes_of(number) if is_size else []
        if not is_size and (joined := self.joined_numbers - lessons.unjoinable):
            lessons.unjoinable |= joined
            self.stop(Again())
        if optional := (set(axes) & self._optional_axes) - lessons.static_axes:
            lessons.static_axes |= optional
            self.stop(Again())
        if is_size:
            names = " and ".join(f"'{name}'" for name in axes)
            reason = (
                f"the axis {names} cannot stay dynamic: the model fixes it at "
                f"{self.tape.example(number)}, since this line {use} for {self.tape.text(number)}"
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
