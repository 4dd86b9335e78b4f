"""The jobs and strategies that an app or a file defines, checked and ready for a worker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from elasticpy.alerts.handler import ErrorHandler
from elasticpy.core.job import document
from elasticpy.core.job.config import (
    BASE_KEYS,
    JobConfig,
    Keys,
    check_name,
    check_strategy,
    parse_config,
)
from elasticpy.core.pipelines import find_cycle
from elasticpy.core.strategies import BUILT_IN, RESERVED, Strategy
from elasticpy.core.timers import TimerSource
from elasticpy.errors import ConfigError, did_you_mean
from elasticpy.execution.calls import call_hook
from elasticpy.execution.jobs.classes import Handler, as_handler
from elasticpy.execution.jobs.script import ScriptJob
from elasticpy.execution.lifespans import Lifespan, check_lifespan
from elasticpy.execution.listeners import Listener, overrides

T = TypeVar("T")

_HOOKS = ("before_run", "after_run", "before_fire", "after_fire")


@dataclass(frozen=True)
class Job:
    """A job as its code or file defines it. Only `keys` ever reach the registry."""

    name: str
    keys: Keys
    config: JobConfig
    target: object
    """The function, class or object as the user gave it."""
    handler: Handler
    isolation: Literal["thread", "process"]
    listeners: tuple[Listener, ...]
    on_error: tuple[ErrorHandler, ...]
    example: bool
    """Whether its node is marked as an example's, which keeps it apart from a user's job."""
    lifespans: tuple[Lifespan, ...] = ()
    """Those of the apps that include it, outermost first, and then its own app's."""
    definition: object = field(default_factory=object)
    """The same in each app that includes the job, which tells it from another of its name."""

    @property
    def bundled(self) -> bool:
        """Whether it is an example with the examples' own handler, and so works on samples."""
        module = getattr(self.target, "__module__", None) or ""
        return self.example and module.startswith("elasticpy.examples.")

    @property
    def timers(self) -> TimerSource | None:
        return self.target if isinstance(self.target, TimerSource) else None

    def hooks(self, method: str) -> list[Callable[..., Any]]:
        """Each is a plain function that runs one listener's fire hook to its end."""
        found = (getattr(each, method) for each in self.listeners if overrides(each, method))
        return [partial(call_hook, method, hook) for hook in found]


class Catalog:
    """Owns the definitions. It is filled while the app is imported, and only read after that."""

    def __init__(
        self,
        timezone: str | None = None,
        listeners: Sequence[Listener] = (),
        on_error: ErrorHandler | Sequence[ErrorHandler] = (),
        lifespan: Lifespan | None = None,
    ) -> None:
        if lifespan is not None:
            check_lifespan(lifespan)
        self.lifespans = [] if lifespan is None else [lifespan]
        self.timezone = timezone
        self.listeners = _check_listeners(listeners)
        self.on_error = _check_error_handlers(on_error)
        self._including: list[Catalog] = []
        self.jobs: dict[str, Job] = {}
        self.strategies: dict[str, Strategy] = {}
        self.example = False
        """Whether every job that is added from now on is marked as an example's."""
        self.first = self
        """Of several apps given together, the one whose options hold for a file's own jobs."""

    def add(
        self,
        name: str,
        keys: Keys,
        target: object,
        isolation: Literal["thread", "process"] = "thread",
        listeners: Sequence[Listener] = (),
        on_error: ErrorHandler | Sequence[ErrorHandler] = (),
        example: bool = False,
        lifespans: Sequence[Lifespan] = (),
    ) -> Job:
        check_name(name)
        try:
            if name in self.jobs:
                raise ConfigError("It is defined twice. Give one of them another name.")
            if isolation not in ("thread", "process"):
                raise ConfigError(f"isolation is {isolation!r}. Use 'thread' or 'process'.")
            if isinstance(target, ScriptJob):
                # It is a process already, and one that a runner started would outlive the runner.
                isolation = "thread"
            complete, config = self.complete(name, keys)
            job = Job(
                name,
                MappingProxyType(complete),
                config,
                target,
                as_handler(target),
                isolation,
                _check_listeners(listeners),
                _check_error_handlers(on_error),
                example or self.example,
                tuple(lifespans),
            )
        except ConfigError as error:
            raise ConfigError(f"Job {name!r}: {error}") from None
        return self._adopt(job)

    def take_options(self, other: "Catalog") -> None:
        """For an app that must exist before what holds for its jobs can be known."""
        self.timezone, self.lifespans = other.timezone, other.lifespans
        self.listeners, self.on_error = other.listeners, other.on_error
        for job in [*self.jobs.values()]:
            self._adopt(job)

    def add_strategy(self, name: str, strategy: Strategy) -> None:
        if self.strategies.setdefault(name, strategy) is not strategy:
            raise ConfigError(f"Two apps define a strategy {name!r}. Give one another name.")
        for outer in self._including:
            outer.add_strategy(name, strategy)

    def include(self, inner: "Catalog") -> None:
        if self._is_within(inner):
            raise ConfigError("An app cannot include itself, or an app that includes it.")
        inner._including.append(self)
        for name, strategy in inner.strategies.items():
            self.add_strategy(name, strategy)
        for job in inner.jobs.values():
            self._adopt(job)

    def _is_within(self, other: "Catalog") -> bool:
        return self is other or any(outer._is_within(other) for outer in self._including)

    def _adopt(self, job: Job) -> Job:
        """Gives the job what holds for this whole app, and hands it to those that include it."""
        # It may arrive twice, through two apps that both include its own.
        known = self.jobs.get(job.name, job)
        if known.definition is not job.definition:
            raise ConfigError(f"Two apps define a job {job.name!r}. Give one of them another name.")
        zone = known.config.timezone or job.config.timezone or self.timezone
        if job.config.timezone not in (None, zone) and known.config.timezone != self.timezone:
            raise ConfigError(f"Job {job.name!r} is included in two zones. Give it a timezone.")
        zone = job.config.timezone or zone
        if zone and zone != job.config.timezone:
            keys, config = self.complete(job.name, {**job.keys, "timeZone": zone})
            job = replace(job, keys=MappingProxyType(keys), config=config)
        # From the inside, so that its own app's stays last however many paths lead to it.
        inside_out = _distinct(job.lifespans[::-1], known.lifespans[::-1], self.lifespans)
        job = self.jobs[job.name] = replace(
            job,
            lifespans=inside_out[::-1],
            listeners=_distinct(self.listeners, known.listeners, job.listeners),
            on_error=_distinct(self.on_error, known.on_error, job.on_error),
        )
        for outer in self._including:
            outer._adopt(job)
        return job

    def complete(self, name: str, keys: Keys) -> tuple[dict[str, str], JobConfig]:
        zone = {"timeZone": self.timezone} if self.timezone else {}
        complete = {**BASE_KEYS, **zone, **keys, "jobName": name}
        config = parse_config(complete)
        self.find_strategy(config.strategy)
        document.check_storable(complete)
        return complete, config

    def select(self, names: Sequence[str] | None) -> list[Job]:
        for name in names or ():
            if name not in self.jobs:
                raise ConfigError(
                    f"The app has no job {name!r}.{did_you_mean(name, self.jobs)} "
                    f"Its jobs are: {', '.join(self.jobs) or 'none'}."
                )
        if not self.jobs:
            raise ConfigError('The app has no jobs. Define one with @app.job("name", ...).')
        selected = [self.jobs[name] for name in dict.fromkeys(names or self.jobs)]
        after = {name: job.config.after for name, job in self.jobs.items() if job.config.after}
        for job in selected:
            if job.config.after and (cycle := find_cycle(job.name, after)):
                raise ConfigError(
                    f"The jobs wait for each other: {' after '.join(cycle)}. Give one a schedule."
                )
        return selected

    def find_strategy(self, name: str) -> Strategy:
        if name in self.strategies:
            return self.strategies[name]
        if name in RESERVED or (name in BUILT_IN and name not in installed_strategies()):
            return BUILT_IN[name]
        installed = installed_strategies()
        check_strategy(name, [*BUILT_IN, *self.strategies, *installed])
        try:
            loaded: Strategy = installed[name].load()
        except Exception as error:
            raise ConfigError(
                f"The strategy {name!r} is installed but does not load ({error!r}). "
                "Reinstall its package, or choose another."
            ) from None
        return loaded


@cache
def installed_strategies() -> Mapping[str, Any]:
    """The entry points in the group `elasticpy.strategies`."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="elasticpy.strategies")}


def _distinct(*groups: Sequence[T]) -> tuple[T, ...]:
    return tuple({id(each): each for group in groups for each in group}.values())


def _check_listeners(listeners: object) -> tuple[Listener, ...]:
    if not isinstance(listeners, list | tuple) or not all(
        any(overrides(listener, hook) for hook in _HOOKS) for listener in listeners
    ):
        raise ConfigError(
            f"listeners must be a list of objects that each define one of {', '.join(_HOOKS)}. "
            "Write listeners=[MyListener()]."
        )
    return tuple(listeners)


def _check_error_handlers(on_error: object) -> tuple[ErrorHandler, ...]:
    handlers = tuple(on_error) if isinstance(on_error, list | tuple) else (on_error,)
    if not all(isinstance(handler, ErrorHandler) for handler in handlers):
        raise ConfigError("on_error takes handlers from elasticpy.alerts, or a list of them.")
    return handlers
