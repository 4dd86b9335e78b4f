"""Process isolation: runners that are reused, and killed when their attempt must stop."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Mapping
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any

from elasticpy.core.attempt import Ending, Raised, Returned, Stopped
from elasticpy.errors import ConfigError
from elasticpy.execution.attempts import Attempt
from elasticpy.execution.processes import preload
from elasticpy.execution.processes.argv import python_argv
from elasticpy.execution.processes.children import UNKNOWN, Child, describe_exit
from elasticpy.execution.processes.sentinel import Sentinel
from elasticpy.execution.quarantine import OF_THIS_PROCESS
from elasticpy.observe import logs

_MOST_IDLE = 32
_SECONDS_TO_LEAVE = 5
# A grandchild can hold the pipe open after the runner has died, so we also look at the runner.
_LOOK_EVERY = 0.25


class _Runner:
    """Owns one runner process and its pipe. One attempt uses it, and any thread may kill it.

    It is a fresh interpreter, never a fork: a forked child inherits threads' locks and the session.
    """

    def __init__(self, sentinel: Sentinel | None) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            for end in (self.pipe, theirs):
                os.set_blocking(end.fileno(), True)  # gevent leaves them otherwise.
            argv = [*python_argv("elasticpy.execution.processes.runner"), str(theirs.fileno())]
            self.child = Child(argv, sentinel, pass_fds=[theirs.fileno()])

    def kill(self) -> None:
        if self.child.process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.child.group, signal.SIGKILL)

    def end(self) -> int:
        self.pipe.close()
        return self.child.end()

    def receive(self) -> Any:
        while not wait([self.pipe], _LOOK_EVERY):
            if self.child.has_exited():
                raise EOFError
        return self.pipe.recv()


class Runners:
    """Owns the idle runner processes. Each attempt borrows one, on its own thread."""

    def __init__(self, jobs: Mapping[str, tuple[object, object]]) -> None:
        """Each job's name, to its lifespans, and its handler as given with its listeners."""
        self._jobs = {
            name: tuple(_by_reference(name, part) for part in parts) for name, parts in jobs.items()
        }
        self._idle: list[_Runner] = []
        self._lock = threading.Lock()
        self._closed = False

    def run(self, attempt: Attempt) -> Ending:
        with self._lock:
            runner = self._idle.pop() if self._idle else None
        # An idle runner may have been killed meanwhile, which is no fault of this attempt.
        ending = runner and self._run_on(runner, attempt, reused=True)
        ending = ending or self._run_on(_Runner(attempt.sentinel()), attempt)
        assert ending
        return ending

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._closed = self._idle, [], True
            _retire(idle)

    def _run_on(self, runner: _Runner, attempt: Attempt, *, reused: bool = False) -> Ending | None:
        """None if a `reused` runner turns out to have died."""
        began = False
        try:
            with attempt.alarm(runner.kill), contextlib.ExitStack() as admission:
                setting = (_main_module(), preload.MODULES, logs.settings())
                runner.pipe.send((*self._jobs[attempt.facts.job], setting, attempt.facts))
                if (ending := self._serve(runner, attempt, admission)) is None:
                    began = True
                    attempt.loaded()
                    # The runner waits for this, so that one which died before has done nothing.
                    runner.pipe.send(None)
                    ending = self._serve(runner, attempt, admission)
        except (EOFError, OSError):
            if began:
                # The pipe also closes when the handler execs a program, which is then the run.
                runner.pipe.close()
                with attempt.alarm(runner.kill):
                    runner.child.wait()
            status = runner.end()
            if cause := attempt.cause():
                return Stopped(cause)
            # A timer's transaction ends with its process, whatever the status.
            if began and status == 0 and not attempt.facts.of_timers:
                # The handler ended its process, as a script that succeeds does.
                return Returned("null" if attempt.facts.result_room else None)
            reason = f"its runner process {describe_exit(status)}"
            died = Raised(reason, final=began and status == UNKNOWN)
            return None if reused and not began else died
        except BaseException:
            runner.end()
            raise
        with self._lock:
            if keep := not (self._closed or attempt.peek() or len(self._idle) >= _MOST_IDLE):
                self._idle.append(runner)
        if not keep:
            _retire([runner])
        return ending

    def _serve(
        self, runner: _Runner, attempt: Attempt, admission: contextlib.ExitStack
    ) -> Ending | None:
        """Until the runner has loaded the job, which is None, or the attempt has ended."""
        while True:
            kind, payload = runner.receive()
            if kind == "loaded":
                return None
            if kind == "end":
                ending: Ending = payload
                return ending
            if kind == "log":
                with contextlib.suppress(Exception):
                    logs.replay(*payload)
                continue
            if kind == "progress":
                attempt.report(payload)
                continue
            if kind == "renew":
                attempt.renew_timeout()
                continue
            if kind == "timer":
                attempt.timer = payload
                if payload is None:
                    admission.close()
                continue
            if kind == "save":
                attempt.save(payload)
            admitted = kind == "admit" and (
                OF_THIS_PROCESS.has_outlived(payload.timer)
                or admission.enter_context(OF_THIS_PROCESS.admit(payload))
            )
            runner.pipe.send(
                (attempt.cause(), attempt.wants_hand_over(), attempt.wants_stream_end(), admitted)
            )


def _retire(runners: list[_Runner]) -> None:
    """Gives them a moment to leave their lifespans, which they do when their pipe closes."""
    for runner in runners:
        runner.pipe.close()
    deadline = time.monotonic() + _SECONDS_TO_LEAVE
    for runner in runners:
        runner.child.wait(deadline - time.monotonic())
        runner.end()


def _by_reference(job: str, parts: object) -> bytes:
    try:
        return pickle.dumps(parts)
    except Exception as error:
        raise ConfigError(
            f"Job {job!r} has isolation='process', so a runner must be able to import its handler, "
            f"listeners and lifespan ({error}). Define them at the top level of a module."
        ) from None


def _main_module() -> tuple[str | None, str | None]:
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    return spec and spec.name, getattr(main, "__file__", None)
