"""A worker's way out: runs finish within the grace, and nothing waits long for the registry."""

from collections.abc import Callable, Mapping

from elasticpy.cluster.member import Member
from elasticpy.cluster.runtime.loop import Scope, Timer
from elasticpy.cluster.runtime.slots import Slots
from elasticpy.core.attempt import Cause

# Once no handler runs, this is all that a registry which does not answer can add to an exit.
_LAST_WRITES = 3.0
# How long cancelled handlers have to return, after the grace.
_TO_STOP = 1.5


class Drain:
    """Owns the timers of one drain. The engine calls `check` when work may have begun or ended."""

    def __init__(
        self,
        scope: Scope,
        members: Mapping[str, Member],
        slots: Slots,
        finish: Callable[[], None],
        abandon: Callable[[], None],
    ) -> None:
        """`abandon` is called if handlers will not stop; `finish` still follows when they do."""
        self._scope = scope
        self._members = members
        self._slots = slots
        self._finish = finish
        self._abandon = abandon
        self._last_call: Timer | None = None
        self._checking = False
        self._grace_is_over = False

    def begin(self, grace: float) -> None:
        if self._is_done():
            return self._finish()
        for member in [*self._members.values()]:
            member.leave("stopped")
        self._scope.after(grace, self._end_grace)
        self.check()

    def check(self) -> None:
        if not self._checking:
            self._checking = True
            self._scope.later(self._move_on)

    def _is_done(self) -> bool:
        return self._slots.empty and all(member.idle for member in self._members.values())

    def _move_on(self) -> None:
        self._checking = False
        if self._is_done():
            return self._finish()
        if self._grace_is_over:
            self._slots.cancel(Cause.GRACE)  # A claim may have landed since.
        if self._slots.empty and not any(each.calling_hook for each in self._members.values()):
            self._last_call = self._last_call or self._scope.after(_LAST_WRITES, self._give_up)
        elif self._last_call:
            # A claim or a hook's lock that was in flight has landed. It has the whole grace.
            self._last_call.cancel()
            self._last_call = None

    def _end_grace(self) -> None:
        self._grace_is_over = True
        self._slots.cancel(Cause.GRACE)
        self._scope.after(_TO_STOP, self._give_up)

    def _give_up(self) -> None:
        (self._finish if self._slots.empty else self._abandon)()
