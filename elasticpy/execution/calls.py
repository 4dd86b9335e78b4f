"""Calling a handler with its listeners, or a fire hook."""

import inspect
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from msgspec.structs import replace

from elasticpy.context import ShardContext, control_of
from elasticpy.core import results
from elasticpy.core.attempt import Ending, Raised, Returned
from elasticpy.errors import Fail
from elasticpy.execution.around import Invocation
from elasticpy.execution.awaiting import awaited, finish, is_async
from elasticpy.execution.endings import ending_of, is_clean_exit, release_frames, report
from elasticpy.execution.forks import end_if_forked
from elasticpy.execution.jobs.classes import Handler
from elasticpy.execution.listeners import Fire, Listener, overrides

Finish = Callable[[Any], Any]


def call(handler: Handler, listeners: Sequence[Listener], ctx: ShardContext) -> Ending:
    """Runs a plain or `async` handler to its end."""
    if is_async(handler):
        ending: Ending = finish(acall(handler, listeners, ctx))
        return ending
    return call_plain(handler, listeners, ctx, finish)


def call_plain(
    handler: Handler, listeners: Sequence[Listener], ctx: ShardContext, wait: Finish
) -> Ending:
    """`wait` finishes what turns out to be async, except `after_run`, which nothing cancels."""
    # A thread serves many runs, and what one of them binds must not reach the next.
    return copy_context().run(_call, handler, listeners, ctx, wait)


def _call(
    handler: Handler, listeners: Sequence[Listener], ctx: ShardContext, wait: Finish
) -> Ending:
    with Invocation(ctx.job, ctx) as this:
        try:
            for before in _methods(listeners, "before_run"):
                wait(this.wrapped(before(ctx)))
            with _Body(this):
                this.result = wait(this.wrapped(handler(ctx)))
        except BaseException as error:
            this.error = error
        for after in _methods(listeners, "after_run"):
            try:
                finish(this.wrapped(after(ctx, this.failure)))
            except BaseException as error:
                report("listener.failed", error)
    return _ending(this, listeners)


async def acall(handler: Handler, listeners: Sequence[Listener], ctx: ShardContext) -> Ending:
    """The same as `call`, in a task of its own."""
    async with Invocation(ctx.job, ctx, on_loop=True) as this:
        try:
            for before in _methods(listeners, "before_run"):
                await awaited(before(ctx))
            with _Body(this):
                this.result = await awaited(handler(ctx))
        except BaseException as error:
            this.error = error
        for after in _methods(listeners, "after_run"):
            try:
                await awaited(after(ctx, this.failure))
            except BaseException as error:
                report("listener.failed", error)
    return _ending(this, listeners)


def call_hook(name: str, hook: Callable[..., Any], fire: Fire, *more: object) -> None:
    """Runs a plain or `async` fire hook to its end, and raises what it raised."""

    def run() -> None:
        with Invocation(fire.job, fire=fire, hook=name) as this, _Body(this):
            finish(this.wrapped(hook(fire, *more)))

    async def arun() -> None:
        async with Invocation(fire.job, fire=fire, hook=name, on_loop=True) as this:
            with _Body(this):
                await awaited(hook(fire, *more))

    if is_async(hook):
        finish(arun())
    else:
        copy_context().run(run)


class _Body:
    """Judges what the handler or the hook itself did."""

    def __init__(self, this: Invocation) -> None:
        self._call = this

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        end_if_forked(self._call.pid, error)
        if self._call.result is not None and _never_ran(self._call.result):
            raise Fail("The handler holds `yield`, so its body never ran. Remove it.")
        if error is None or is_clean_exit(error):
            return True
        self._call.error = error
        return False


def _never_ran(result: object) -> bool:
    """A decorator hides a generator function until it is called."""
    if inspect.isgenerator(result):
        unstarted = inspect.getgeneratorstate(result) == inspect.GEN_CREATED
        return unstarted and result.__name__ != "<genexpr>"
    return inspect.isasyncgen(result)


def _methods(listeners: Sequence[Listener], name: str) -> list[Callable[..., Any]]:
    return [getattr(each, name) for each in listeners if overrides(each, name)]


def _ending(this: Invocation, listeners: Sequence[Listener]) -> Ending:
    """Every attempt that ran ends here, with the handler's return value in `this.result`."""
    ending = ending_of(this.error)
    room = control_of(this.context).facts.result_room if this.context else 0
    if isinstance(ending, Returned) and room:
        ending = Returned(
            results.FROM_EARLIER_ATTEMPT if this.error else results.encode(this.result, room)
        )
    if isinstance(ending, Raised) and this.notes:
        ending = replace(ending, notes=this.notes)
    # A listener may have kept the error, and the traceback is then its own.
    if this.error is not None and not _methods(listeners, "after_run"):
        release_frames(this.error)
    this.error = this.result = None
    return ending
