"""How a walk ends early."""

from __future__ import annotations

from ..._errors import Origin, Refusal


class Signal(BaseException):
    """Not an Exception, so that the model's own `except` clauses let it pass."""


class Again(Signal):
    """The walk has learnt something that it needs from its start."""


class CannotWalk(Signal):
    """The model does something that the walk cannot follow, though another capture may."""

    def __init__(self, reason: str, origin: Origin | None = None) -> None:
        super().__init__(reason)
        self.refusal = Refusal(reason, "", origin)


class Refused(Signal):
    """No capture can be right here. `is_on_data` says that the inputs' values are the cause."""

    def __init__(self, refusal: Refusal, *, is_on_data: bool) -> None:
        super().__init__(refusal.reason)
        self.refusal, self.is_on_data = refusal, is_on_data


class Broken(Signal):
    """Carries an InternalError past the model's code."""
