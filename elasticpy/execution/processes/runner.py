"""The program of a runner process: it makes one attempt at a time for its worker."""

import io
import os
import pickle
import runpy
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from elasticpy.context import ShardContext
from elasticpy.core.attempt import Cause, Ending, Facts
from elasticpy.core.progress import Amounts
from elasticpy.errors import Fail
from elasticpy.execution.calls import call
from elasticpy.execution.endings import ending_of
from elasticpy.execution.forks import flush_output
from elasticpy.execution.jobs.classes import Handler, as_handler
from elasticpy.execution.lifespans import Lifespans
from elasticpy.execution.quarantine import Try
from elasticpy.observe import logs, runlog

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

IN_RUNNER = False
"""A script that defines its jobs and starts a Worker is imported here, and must not start one."""

_PASS_ON_EVERY = 0.5

MainModule = tuple[str | None, str | None]
_Answer = tuple[Cause | None, bool, bool, bool]
"""Why to stop; whether to hand over, or to end a stream; and whether a timer is admitted."""


class RunnerLink:
    """Owns the runner's end of the pipe for one attempt. The handler's threads take turns at it.

    The worker kills this process to cancel it; asking only covers the moment before. A thread that
    outlives the attempt, or a forked child, must not speak in the name of the next one.
    """

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._over = False
        self._progress: Amounts | None = None

    def begin(self) -> None:
        """Says that the job is loaded, and waits for the worker's word."""
        self._ask("loaded")

    def end(self, ending: Ending) -> None:
        with self._lock:
            self._over = True
            self._pipe.send(("end", ending))

    def log(self, line: object) -> bool:
        """Whether the worker has taken it."""
        return self._tell("log", line)

    def announce(self, timer: object) -> None:
        self._tell("timer", timer)

    def admit(self, asker: Try) -> bool:
        """The worker's quarantine holds a timer that it admits until None is announced."""
        return not asker.is_last or self._ask("admit", asker)[3]

    def report(self, amounts: Amounts) -> None:
        earlier, self._progress = self._progress, amounts
        if earlier is None:
            # A thread, since the last report before a long silence must arrive too.
            threading.Thread(target=self._pass_on, args=[amounts], daemon=True).start()

    def cause(self) -> Cause | None:
        return self._ask("state")[0]

    def seen(self) -> Cause | None:
        return None  # A runner that must stop is killed, and its worker reports that.

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    async def await_for(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    def alarm(self, ring: Callable[[], None]) -> AbstractContextManager[object]:
        return nullcontext()  # It is killed before it could ring.

    def renew_timeout(self) -> None:
        self._tell("renew", None)

    def save(self, checkpoint: str) -> None:
        self._ask("save", checkpoint)

    async def asave(self, checkpoint: str) -> None:
        import asyncio

        await asyncio.to_thread(self.save, checkpoint)

    def wants_hand_over(self) -> bool:
        return self._ask("state")[1]

    def wants_stream_end(self) -> bool:
        return self._ask("state")[2]

    def sentinel(self) -> None:
        return None

    def logger(self) -> "FilteringBoundLogger":
        return logs.logger()

    def _pass_on(self, amounts: Amounts | None) -> None:
        while self._tell("progress", amounts):
            time.sleep(_PASS_ON_EVERY)
            amounts = self._progress

    def _tell(self, kind: str, payload: object) -> bool:
        if self._pid != os.getpid():
            return False
        with self._lock, suppress(OSError):
            if not self._over:
                self._pipe.send((kind, payload))
                return True
        return False

    def _ask(self, kind: str, payload: object = None) -> _Answer:
        if self._pid != os.getpid():
            if kind == "save":
                raise Fail("A forked child cannot save a checkpoint. Save it in the handler.")
            return None, False, False, False
        with self._lock:
            if self._over:
                return Cause.LEASE, False, False, False
            try:
                self._pipe.send((kind, payload))
                state: _Answer = self._pipe.recv()
            except (EOFError, OSError):
                os._exit(1)  # The worker has died, and the run is about to be someone else's.
        return state


def main() -> None:
    global IN_RUNNER
    IN_RUNNER = True
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)
    runlog.one_at_a_time()
    with Lifespans() as lifespans:
        # One whose lifespan has ended makes way for a new runner.
        while (order := _next_order(pipe)) and not lifespans.ended:
            link = RunnerLink(pipe)
            ending = _attempt(link, lifespans, *order)
            flush_output()
            runlog.idle()
            try:
                link.end(ending)
            except OSError:
                os._exit(1)


def _next_order(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return None


def _attempt(
    link: RunnerLink,
    lifespans: Lifespans,
    pickled_lifespans: bytes,
    pickled_job: bytes,
    setting: tuple[MainModule, list[str], logs.Settings],
    facts: Facts,
) -> Ending:
    main_module, modules, log_settings = setting
    logs.forward(link.log, log_settings)
    try:
        for name in modules:
            import_module(name)
        # Before the handler is imported, which may need what they set up, as Django's models do.
        lifespans.enter(own := _unpickle(pickled_lifespans, main_module))
        handler, listeners = _load(pickled_job, main_module)
        link.begin()
        return call(handler, listeners, ShardContext(facts, link, lifespans.state(own)))
    except BaseException as error:
        return ending_of(error)


@cache
def _load(reference: bytes, main_module: MainModule) -> tuple[Handler, Any]:
    target, listeners = _unpickle(reference, main_module)
    return as_handler(target), listeners


@cache
def _unpickle(reference: bytes, main_module: MainModule) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module != "__main__":
                return super().find_class(module, name)
            head, *rest = name.split(".")
            found = _main_globals(main_module)[head]
            for part in rest:
                found = getattr(found, part)
            return found

    return Unpickler(io.BytesIO(reference)).load()


@cache
def _main_globals(main_module: MainModule) -> dict[str, Any]:
    """The worker's own script, run under another name as multiprocessing does."""
    module, file = main_module
    if module:
        return runpy.run_module(module, run_name="__mp_main__")
    return runpy.run_path(file or "", run_name="__mp_main__")
