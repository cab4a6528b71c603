"""Walks a part of the model once for each path through its decisions, and joins the paths."""

from __future__ import annotations

import collections
import dis
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ... import _native
from ..._errors import PACKAGE_FOLDER, Note, Refusal, UnsupportedError, first_line
from ..source import is_users, origin_of_error
from .decisions import Decision, Path
from .recorder import Recorder
from .requirements import raise_as_pytorch_would
from .signals import Again, CannotWalk, Refused, Signal
from .state import Changes, Joiner, Snapshot, Unjoinable
from .statements import Part
from .syntax import is_caught
from .tensors import Entry, Traced

MOST_PATHS = 64  # through one scope, not counting those that only raise
_MOST_RUNS = 1000
_DEEPEST = 30  # the Ifs that can lie one inside another
_MANY_PATHS = 16  # past which constants that differ are joined too
_FEW_PATHS = 4  # past which it is worth the time to split functions into statements


@dataclass
class _Run:
    path: Path
    value: Any = None
    raised: Exception | None = None  # by a `raise` or an `assert`
    failure: Signal | None = None
    made: list[Path] = field(default_factory=list)  # the paths whose tensors it may hold
    changes: Changes = field(default_factory=dict)
    steps: Any = None

    @property
    def survives(self) -> bool:
        return self.raised is None and self.failure is None

    @property
    def choices(self) -> list[bool]:
        return [decision.holds for decision in self.path.taken]

    @property
    def is_the_example(self) -> bool:
        return all(each.holds == each.in_the_example for each in self.path.taken)


def _is_deliberate(error: Exception) -> bool:
    """Whether the model raises it in PyTorch too, and not for being walked."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    assert last is not None
    code = last.tb_frame.f_code
    instruction = dis.opname[code.co_code[last.tb_lasti]]
    if instruction.startswith("UNPACK_"):
        return isinstance(error, ValueError)
    if isinstance(error, KeyError):
        return is_users(code.co_filename)
    is_mimicked = isinstance(error, IndexError | ZeroDivisionError)
    is_mimicked |= code is raise_as_pytorch_would.__code__
    is_own = code.co_filename.startswith(PACKAGE_FOLDER)
    return instruction == "RAISE_VARARGS" and (is_mimicked or not is_own)


class Scope:
    """`key` is None for the whole model, which leaves nothing but its results."""

    def __init__(
        self,
        recorder: Recorder,
        notes: list[Note],
        key: Hashable,
        snapshot: Snapshot,
        part: Part | None = None,
    ) -> None:
        self._recorder, self._decisions, self._notes = recorder, recorder.decisions, notes
        self._key, self._snapshot, self._part = key, snapshot, part
        self._mark = self._decisions.tape.mark()

    def _run_path(self, function: Callable[[], Any], forced: list[bool]) -> _Run:
        decisions = self._decisions
        outer, first = decisions.path, len(decisions.paths)
        run = _Run(Path(self._key, self._mark, forced))
        decisions.paths.append(run.path)
        decisions.path = run.path
        try:
            run.value = function()
        except Exception as error:
            run.raised = error
        except Signal as signal:
            decisions.signal = decisions.signal or signal
        finally:
            decisions.path = outer
        signal_, decisions.signal = decisions.signal, None
        if signal_ is not None and not isinstance(signal_, CannotWalk | Refused):
            decisions.stop(signal_)
        run.failure = signal_
        run.made = [path for path in decisions.paths[first:] if path.is_current]
        return run

    def _as_failure(self, error: Exception) -> Signal:
        for name, key in self._decisions.left_unbound.items():
            if isinstance(error, NameError) and f"'{name}'" in str(error):
                self._decisions.lessons.unjoinable.add(key)
                self._decisions.stop(Again())
        failure = CannotWalk(first_line(error), origin_of_error(error))
        failure.__cause__ = error
        return failure

    def _leave(self, run: _Run) -> Any:
        """Ends the scope as the run did."""
        if run.failure:
            self._decisions.stop(run.failure)
        if run.raised and self._key is None:
            self._decisions.stop(self._as_failure(run.raised))
        if run.raised:
            raise run.raised
        return run.value

    def walk(self, function: Callable[[], Any]) -> Any:
        decisions, runs, pending = self._decisions, list[_Run](), [list[bool]()]
        while pending:
            run = self._run_path(function, pending.pop())
            if not runs and (not run.path.taken or (run.is_the_example and not run.survives)):
                return self._leave(run)
            if not self._snapshot.can_undo():
                decisions.widen(self._key)
            if run.raised and not run.failure:
                if is_caught(type(run.raised)):
                    decisions.widen(self._key)
                if not _is_deliberate(run.raised):
                    run.failure = self._as_failure(run.raised)
            run.steps, run.changes = decisions.tape.cut(self._mark), self._snapshot.undo()
            for path in run.made:
                path.is_current = False
            runs.append(run)
            choices = run.choices
            news = range(len(run.path.forced), len(choices))
            if isinstance(run.failure, Refused) and len(news) > MOST_PATHS:
                decisions.stop(run.failure)
            pending += [[*choices[:index], not choices[index]] for index in news]
            count = sum(not each.raised for each in runs)
            if count > _FEW_PATHS:
                decisions.narrow(each for other in runs for each in other.path.taken)
            if count > _MANY_PATHS:
                decisions.join_constants()
            is_deep = min(count, len(run.path.forced)) > _DEEPEST
            if len(runs) > _MOST_RUNS or count > MOST_PATHS or is_deep:
                decisions.refuse_paths(run.path.taken)
        return self._settle(runs)

    def _settle(self, runs: list[_Run]) -> Any:
        decisions = self._decisions
        survivors = [run for run in runs if run.survives]
        if not survivors:
            return self._leave(next((run for run in runs if run.failure), runs[0]))
        for run in survivors[1:] if self._key is None else ():
            try:
                self._joiner().join([survivors[0].value, run.value], [])
            except Unjoinable as difference:
                run.failure = self._disagreement(run, survivors[0], str(difference))
        survivors = [run for run in survivors if run.survives]
        for run in runs:
            if run.failure:
                self._exclude(run, survivors)
        if not _native.part_only_at_decisions([run.steps for run in survivors]):
            if decisions.lessons.warm_ups >= 3:
                decisions.give_up("the model does not do the same on each call")
            decisions.lessons.warm_ups += 1  # its first call may have filled a cache
            decisions.stop(Again())
        if len(survivors) > 1:
            return self._join(survivors)
        (run,) = survivors
        decisions.tape.join([run.steps])
        self._snapshot.apply(run.changes)
        for path in run.made:
            path.is_current = True
        return run.value

    @staticmethod
    def _parting(run: _Run, others: Sequence[_Run]) -> tuple[int, Decision]:
        """The decision at which the run leaves the last of the others."""
        own = run.choices
        index = max(
            next((i for i, (a, b) in enumerate(zip(own, other.choices, strict=False)) if a != b), 0)
            for other in others
        )
        return index, run.path.taken[index]

    def _disagreement(self, run: _Run, other: _Run, difference: str) -> Refused:
        _, decision = self._parting(run, [other])
        reason = f"the two sides of this decision return {difference}"
        advice = "return the same number of tensors, of the same dtypes and ranks, on both sides"
        return Refused(Refusal(reason, advice, decision.origin), is_on_data=True)

    def _exclude(self, run: _Run, survivors: list[_Run]) -> None:
        """Makes the file fail at the sizes that would take a path which could not be followed."""
        assert isinstance(run.failure, CannotWalk | Refused)
        index, decision = self._parting(run, survivors)
        if decision.in_the_example is not (not decision.holds):
            self._decisions.stop(run.failure)
        for other in survivors:
            if other.choices[:index] == run.choices[:index]:
                other.steps.check(other.path.taken[index].step)
        message = (
            f"the file fails unless {decision.text} is {str(not decision.holds).lower()}, since "
            f"otherwise {run.failure.refusal.reason}; axis_ranges can rule that out"
        )
        self._notes.append(Note("capture", message, decision.origin))
        self._decisions.has_checks = True

    def _joiner(self) -> Joiner:
        def is_older(value: Any) -> bool:
            if isinstance(value, torch.Tensor) and not isinstance(value, Traced):
                return self._recorder.real.is_current(value)
            return bool((value if isinstance(value, Traced) else value.node).path.is_current)

        joiner, part = Joiner(self._snapshot, is_older), self._part
        if part is not None:
            joiner.keeps_constants = not self._decisions.lessons.joins_constants
            joiner.locals = {self._snapshot.key_of(c): name for name, c in part.cells().items()}
            joiner.dead = set(part.dead) if joiner.keeps_constants else set()
        return joiner

    def _join(self, runs: list[_Run]) -> Any:
        decisions, recorder, tape = self._decisions, self._recorder, self._decisions.tape
        joiner, values = self._joiner(), [run.value for run in runs]
        changes = [] if self._key is None else [run.changes for run in runs]
        count = tape.branch_count()
        sources: dict[int, list[Entry]] = collections.defaultdict(list)
        shapes: dict[int, set[str]] = collections.defaultdict(set)
        try:
            joiner.join(values, changes)
            if joiner.left_unbound and is_caught(NameError):
                raise Unjoinable("a variable that only one side sets")
            for index, run in enumerate(runs):
                for path in run.made:
                    path.is_current = True
                run.steps.set_results([recorder.ref(leaf[index]) for leaf in joiner.leaves])
                for position, leaf in enumerate(joiner.leaves):
                    if isinstance(leaf[index], torch.Tensor):
                        sources[position] += recorder.sources_of(leaf[index])
                        shapes[position].add(str(leaf[index].shape))
                for path in run.made:
                    path.is_current = False
            results = tape.join([run.steps for run in runs])
        except (Unjoinable, UnsupportedError) as difference:
            decisions.widen(self._key)
            _, decision = self._parting(runs[1], runs[:1])
            reason = f"the sides of this decision cannot be joined: {difference}"
            advice = "write it with torch.where, or rule one side out with axis_ranges"
            decisions.stop(Refused(Refusal(reason, advice, decision.origin), is_on_data=True))
        if tape.branch_count() > count:
            self._record_branch(runs, joiner, is_resized=any(len(s) > 1 for s in shapes.values()))
        joiner.results = []
        for position, (result, leaf) in enumerate(zip(results, joiner.leaves, strict=True)):
            device = leaf[0].device if position in shapes else torch.device("cpu")
            joiner.results.append(recorder.wrap(result, device))
            if position in shapes:
                joiner.results[-1].sources = list({id(e): e for e in sources[position]}.values())
        value = joiner.join(values, changes)
        decisions.left_unbound |= dict.fromkeys(joiner.left_unbound, self._key)
        return value

    def _record_branch(self, runs: list[_Run], joiner: Joiner, *, is_resized: bool) -> None:
        """What follows an If inside its scope is on both sides, so the scope should be small."""
        decisions = self._decisions
        if self._part is None:
            decisions.narrow(each for run in runs for each in run.path.taken)
        if self._key is None:
            return
        decisions.branching.add(self._key)
        if is_resized:
            decisions.joined_sizes.add(self._key)
        if not all(isinstance(leaf[0], torch.Tensor) for leaf in joiner.leaves):
            decisions.joined_numbers.add(self._key)
