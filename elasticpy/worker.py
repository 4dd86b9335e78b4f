"""The worker, inside a process: its loop's thread, and all that it is wired to."""

import _thread
import contextlib
import gc
import ipaddress
import os
import re
import secrets
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from functools import cache
from random import Random
from types import TracebackType
from typing import Self

from elasticpy.alerts.dispatch import Alerts
from elasticpy.app import App, catalog_of
from elasticpy.cluster.engine import Engine
from elasticpy.cluster.runtime.clock import SystemClock
from elasticpy.cluster.runtime.loop import Loop
from elasticpy.cluster.setup import Setup
from elasticpy.contrib.automatic import Unwitnessed
from elasticpy.core.time.durations import Duration, parse_duration
from elasticpy.errors import ConfigError, ElasticpyError
from elasticpy.execution.executor import Executor
from elasticpy.execution.forks import flush_output
from elasticpy.execution.jobs.script import ScriptJob
from elasticpy.execution.patching import refuse_partial_patching
from elasticpy.execution.processes.sentinel import Sentinel
from elasticpy.loading.local_zone import local_zone, require_zones
from elasticpy.observe import logs
from elasticpy.observe.events import Events, Outlet, Vitals
from elasticpy.observe.history.writer import RETENTION, HistoryWriter
from elasticpy.observe.log_writer import LogWriter
from elasticpy.observe.stderr import fill_closed_streams
from elasticpy.registry import tree
from elasticpy.registry.address import Address, Tls, one_address
from elasticpy.registry.backends import open_registry
from elasticpy.registry.namespaces import check_namespace

_STUCK_AFTER = 60
_SILENT_AFTER = 30
_FLUSH_FOR = 3
# `timeout` and other wrappers deliver one signal twice: to the child, and to its group.
_ECHO = 0.02


class Worker:
    """Runs an app's jobs in background threads, from `__enter__` to `__exit__`.

    It owns those threads, its session and its child processes. It belongs to the process that
    entered it: in a forked child it does nothing.
    """

    def __init__(
        self,
        app: App,
        *,
        registry: str | None = None,
        zk: str | None = None,
        namespace: str = "elasticpy",
        jobs: Sequence[str] | None = None,
        session_timeout: Duration = 10,
        concurrency: int = 128,
        grace: Duration = 25,
        advertise: str | None = None,
        digest: str | None = None,
        tls: Tls | None = None,
        sasl: str | None = None,
        history: str | None = None,
        history_retention: Duration | None = None,
        history_logs: bool = True,
        metrics_port: int | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise ConfigError(f"Worker needs an App, and was given {type(app).__name__}.")
        where = one_address(registry, zk)
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigError(f"The concurrency is {concurrency!r}. Give 1 or more.")
        timeout = parse_duration(session_timeout, "The session timeout") / 1000
        self._catalog = catalog_of(app)
        self._jobs = self._catalog.select([jobs] if isinstance(jobs, str) else jobs)
        require_zones((job.name, job.config) for job in self._jobs)
        self._address = Address(where, timeout, digest, tls, sasl)
        self._namespace = check_namespace(namespace)
        self._concurrency = concurrency
        self._grace = parse_duration(grace, "The grace") / 1000
        self._advertise = advertise and _check_host(advertise)
        self._history = history
        self._history_logs = history_logs
        self._retention = (
            RETENTION
            if history_retention is None
            else parse_duration(history_retention, "The history's retention")
        )
        self._metrics_port = metrics_port
        # Runners and scripts must not outlive us. The command also wants one for fast takeover.
        self._needs_sentinel = any(
            job.isolation == "process" or isinstance(job.target, ScriptJob) for job in self._jobs
        )
        self._pid: int | None = None
        self._leaving = False
        self._log_flushed = True
        self._loop = Loop(SystemClock())
        self._engine: Engine | None = None
        self._stopped = threading.Event()
        self._failure: ElasticpyError | None = None
        self._closers = contextlib.ExitStack()
        self._outlets: list[Outlet] = []
        self._ticked = self._loop.clock.monotonic()

    def __enter__(self) -> Self:
        if self._pid is not None:
            raise ConfigError("A Worker runs once. Create another one.")
        if getattr(sys.modules.get("elasticpy.execution.processes.runner"), "IN_RUNNER", False):
            raise ConfigError(
                "A runner process imported this script, and it started a Worker. "
                "Put that under `if __name__ == '__main__':`."
            )
        refuse_partial_patching()
        fill_closed_streams()
        try:
            setup = self._wire()
        except BaseException:
            self._close_outlets()
            self._closers.close()
            raise
        self._pid = os.getpid()
        self._loop.post(self._begin, setup)
        self._thread = threading.Thread(target=self._run, name="elasticpy-loop", daemon=True)
        self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Drains: returns when the runs have finished, or the grace has run out."""
        if self._pid == os.getpid():
            self._drain()
            self._stopped.wait()
            self._close_outlets()
            # A handler that still runs may be using what the lifespans would close.
            if not self._abandoned:
                self._executor.leave_lifespans()
                self._thread.join(_FLUSH_FOR)
            self._log_flushed = logs.flush()

    def wait(self, timeout: float | None = None) -> None:
        """Blocks for that long, or for ever. Raises if none of the jobs could be joined."""
        if self._pid == os.getpid() and self._stopped.wait(timeout) and self._failure:
            raise self._failure

    @property
    def _abandoned(self) -> bool:
        """Whether handlers still run, though the grace is over."""
        return bool(self._engine and not self._engine.slots.empty)

    def _drain(self) -> None:
        """Safe in a signal handler."""
        self._leaving = True
        self._loop.post(lambda: self._engine.drain(self._grace) if self._engine else None)

    def _serve(self) -> None:
        first: float | None = None

        def on_signal(number: int, _: object) -> None:
            nonlocal first
            if first is None:
                first = time.monotonic()
                self._drain()
                if self._pid is None:
                    # Not a Thread, whose start takes locks and waits, as a signal handler must not.
                    _thread.start_new_thread(self._exit_unless_started, ())
            elif time.monotonic() > first + _ECHO:
                os._exit(128 + number)

        usual = {
            number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)
        }
        # A child that a handler forks must still die when it is told to.
        os.register_at_fork(after_in_child=lambda: [signal.signal(*pair) for pair in usual.items()])
        # What is loaded by now stays for good, and a collection of it would delay a fire.
        gc.freeze()
        self._needs_sentinel = True
        with self:
            self.wait()
        if not self._log_flushed:
            os._exit(0)  # The app's logging is stuck, and Python would wait for it at exit.
        if self._abandoned:
            # Only our death stops those threads. The sentinel then hands their shards on.
            flush_output()
            os._exit(0)

    def _exit_unless_started(self) -> None:
        """A lifespan that is being entered gets the grace, as a run does."""
        time.sleep(self._grace)
        if self._pid is None:
            reason = "The worker was told to stop, and was still starting when the grace ran out."
            logs.later("error", "lifespan.failed", {"reason": reason})
            logs.flush()
            flush_output()
            os._exit(0)

    def _wire(self) -> Setup:
        registry, executor = open_registry(self._address), Executor(self._jobs)
        self._executor = executor
        events = self._open_outlets()
        sentinel = Sentinel(self._address) if self._needs_sentinel else None
        if sentinel:
            self._closers.callback(sentinel.close)
        executor.open(sentinel)
        self._closers.callback(executor.close)
        executor.enter_lifespans(self._on_unfit)
        if self._address.embedded:
            message = (
                "The embedded registry coordinates this machine only. For more, use ZooKeeper "
                "or PostgreSQL."
            )
            events.emit("registry.embedded", "warning", message=message)
        nonce = secrets.token_hex(3)
        return Setup(
            catalog=self._catalog,
            jobs=self._jobs,
            registry=registry,
            namespace=self._namespace,
            concurrency=self._concurrency,
            executor=executor,
            events=events,
            random=Random(),
            name_instance=lambda ip: tree.instance_id(self._advertise or ip, os.getpid(), nonce),
            local_zone=cache(local_zone),
            on_session=sentinel.session if sentinel else lambda credentials: None,
            on_lease=sentinel.lease if sentinel else lambda until: None,
        )

    def _open_outlets(self) -> Events:
        """The stream of events, with the log and all else that was asked for subscribed."""
        quiet = {job.name for job in self._jobs if any(each.quiet for each in job.on_error)}
        events = Events(LogWriter(quiet))
        if handlers := {job.name: job.on_error for job in self._jobs if job.on_error}:
            self._outlets.append(Alerts(handlers, self._namespace, self._address))
        if self._history:
            retention = self._retention or None  # Zero keeps records for ever.
            self._outlets.append(
                HistoryWriter(
                    self._history, self._namespace, events, retention, logs=self._history_logs
                )
            )
        if self._metrics_port is not None:
            from elasticpy.observe.metrics import Metrics

            self._outlets.append(Metrics(self._metrics_port, self._vitals))
        isolated = {job.name for job in self._jobs if job.isolation == "process"}
        self._outlets.append(Unwitnessed(isolated))
        for outlet in self._outlets:
            events.subscribe(outlet)
        return events

    def _begin(self, setup: Setup) -> None:
        self._engine = Engine(self._loop, setup, self._on_stopped)
        self._tick()
        if self._leaving:
            self._drain()

    def _tick(self) -> None:
        self._ticked = self._loop.clock.monotonic()
        self._loop.at(self._ticked + _SILENT_AFTER / 6, self._tick)

    def _run(self) -> None:
        try:
            self._loop.run()
        except BaseException as error:
            logs.later("error", "worker.failed", {"exception": traceback.format_exc()})
            self._on_stopped(ElasticpyError(f"The worker's loop has failed: {error!r}"))
            if self._engine:
                self._engine.collapse()
        else:
            self._closers.close()

    def _on_stopped(self, failure: ElasticpyError | None) -> None:
        self._failure = failure or self._failure
        self._stopped.set()

    def _on_unfit(self, event: str, failure: ElasticpyError) -> None:
        """Every run from now on would fail or hang here, so peers should have the shards."""
        logs.later("error", event, {"reason": str(failure)})
        self._failure = failure
        self._drain()

    def _close_outlets(self) -> None:
        while self._outlets:
            self._outlets.pop(0).close(_FLUSH_FOR)

    def _vitals(self) -> Vitals:
        engine, now = self._engine, self._loop.clock.monotonic()
        attempts = engine.slots.attempts() if engine else []
        members = (
            {name: m for name, m in engine.members.copy().items() if m.joined} if engine else {}
        )
        return Vitals(
            turning=now < self._ticked + _SILENT_AFTER,
            leased=bool(engine and engine.leased),
            draining=bool(engine and engine.draining),
            stuck=tuple(
                attempt.facts.run_id
                for attempt in attempts
                if attempt.timed_out is not None and now > attempt.timed_out + _STUCK_AFTER
            ),
            owned={name: member.shards_owned for name, member in members.items()},
            leading=frozenset(name for name, member in members.items() if member.leading),
            running=len(attempts),
            timers={name: found for name, m in members.items() if (found := m.census)},
        )


def serve(worker: Worker) -> None:
    """Runs it as the whole process: a signal drains it, and a second one ends it at once."""
    worker._serve()


def _check_host(host: str) -> str:
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(host))
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,100}", host, re.ASCII):
        raise ConfigError(f"Cannot advertise {host!r}. Give an IP address or a host name.")
    return host
