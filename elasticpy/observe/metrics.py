"""A worker's `/metrics`, `/healthz` and `/readyz`."""

import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import get_args

from elasticpy.core.cursor import Outcome
from elasticpy.core.timers import Census
from elasticpy.errors import ConfigError, needs_extra
from elasticpy.observe.events import ENDINGS, Event, Vitals
from elasticpy.observe.metrics_server import MetricsServer

with needs_extra("metrics", "--metrics-port"):
    from prometheus_client import CollectorRegistry, ProcessCollector
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
    from prometheus_client.exposition import choose_encoder
    from prometheus_client.registry import Collector

_LATENESS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0)
_DURATION = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14400.0)
_OUTCOMES = get_args(Outcome)
_UNFINISHED = ("retry", "handed_over", "interrupted")
_TEXT = "text/plain; charset=utf-8"


class Metrics:
    """Owns the counts of events, and the server whose threads show them on `port`.

    An empty `host` is every address, since Prometheus and a kubelet come from outside.
    """

    def __init__(self, port: int, vitals: Callable[[], Vitals], host: str = "") -> None:
        self._vitals = vitals
        self._tally = _Tally(vitals)
        self._registry = CollectorRegistry()
        self._registry.register(self._tally)
        ProcessCollector(registry=self._registry)
        try:
            self._server = MetricsServer(host, port, self._answer)
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"Cannot serve metrics on port {port}: {getattr(error, 'strerror', error)}. "
                "Give each worker on a machine its own --metrics-port, from 1024 to 65535."
            ) from None
        self.port: int = self._server.server_address[1]
        threading.Thread(
            target=self._server.serve_forever, args=(0.25,), name="elasticpy-metrics", daemon=True
        ).start()

    def __call__(self, event: Event) -> None:
        self._tally.count(event)

    def close(self, wait: float) -> None:
        """Frees the port. Nothing is buffered, so there is nothing to `wait` for."""
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path: str, accept: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            encode, content_type = choose_encoder(accept)
            return 200, content_type, encode(self._registry)
        if path in ("/healthz", "/readyz"):
            trouble = (_sickness if path == "/healthz" else _unreadiness)(self._vitals())
            return 503 if trouble else 200, _TEXT, f"{trouble or 'ok'}\n".encode()
        return 404, _TEXT, b"Try /metrics, /healthz or /readyz.\n"


def _sickness(vitals: Vitals) -> str | None:
    """Not the lease: a restart does not bring a registry back."""
    if not vitals.turning:
        return "the worker's loop has stopped turning"
    return f"stuck far past the timeout: {', '.join(vitals.stuck)}" if vitals.stuck else None


def _unreadiness(vitals: Vitals) -> str | None:
    if vitals.draining:
        return "draining"
    return None if vitals.leased else "no lease: the registry has not answered"


class _Histogram:
    """Owns the count in each bucket, and the sum of all values."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def add(self, seconds: float) -> None:
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self.sum += max(seconds, 0)

    def buckets(self) -> list[tuple[str, float]]:
        return list(zip([*map(str, self._bounds), "+Inf"], accumulate(self._counts), strict=True))


class _Job:
    """Owns one job's numbers."""

    def __init__(self) -> None:
        self.endings: Counter[str] = Counter()
        self.lateness = _Histogram(_LATENESS)
        self.duration = _Histogram(_DURATION)
        self.last_success = 0.0
        self.reshards = 0


class _Tally(Collector):
    """Owns every number. The thread that emits an event writes, and a scrape's thread reads.

    Plain numbers, which cost the loop less than the client's locked counters and add no `_created`
    series. Each has one writer, so only a scrape's list of jobs needs a copy.
    """

    def __init__(self, vitals: Callable[[], Vitals]) -> None:
        self._vitals = vitals
        self._jobs: defaultdict[str, _Job] = defaultdict(_Job)
        self._leases_lost = 0
        self._dropped = 0

    def count(self, event: Event) -> None:
        fields = event.fields
        if ending := ENDINGS.get(event.name):
            job = self._jobs[fields["job"]]
            job.endings[ending if fields.get("retry_in") is None else "retry"] += 1
            if ending == "succeeded":
                job.last_success = time.time()
            if (duration := fields.get("duration")) is not None:
                job.duration.add(duration)
            if (lateness := fields.get("lateness")) is not None:
                job.lateness.add(lateness)
        elif event.name == "reshard.completed":
            self._jobs[fields["job"]].reshards += 1
        elif event.name == "lease.lost":
            self._leases_lost += 1
        elif event.name == "history.dropped":
            self._dropped = max(self._dropped, fields["dropped_total"])

    def collect(self) -> Iterator[Metric]:
        vitals = self._vitals()
        # A counter must be seen at zero, or increase() misses its first step.
        jobs = dict.fromkeys(vitals.owned, _Job()) | self._jobs.copy()
        yield from _runs(jobs)
        yield _by_job(
            GaugeMetricFamily,
            "last_success_timestamp_seconds",
            "When a run last succeeded on this worker.",
            ((name, job.last_success) for name, job in jobs.items() if job.last_success),
        )
        yield _by_job(
            CounterMetricFamily,
            "reshards",
            "Reshards that this worker made as leader.",
            ((name, job.reshards) for name, job in jobs.items()),
        )
        yield from _timers(vitals)
        owned = vitals.owned.items()
        yield _by_job(GaugeMetricFamily, "owned_shards", "Shards that this worker owns.", owned)
        leads = ((name, name in vitals.leading) for name in vitals.owned)
        yield _by_job(GaugeMetricFamily, "leader", "1 while this worker leads the job.", leads)
        for kind, name, meaning, value in (
            (GaugeMetricFamily, "lease_held", "1 while this worker has a lease.", vitals.leased),
            (GaugeMetricFamily, "draining", "1 once it was told to stop.", vitals.draining),
            (GaugeMetricFamily, "running_attempts", "Attempts open here.", vitals.running),
            (GaugeMetricFamily, "stuck_runs", "Threads far past a timeout.", len(vitals.stuck)),
            (CounterMetricFamily, "lease_losses", "Times the lease ran out.", self._leases_lost),
            (CounterMetricFamily, "history_dropped", "Records never stored.", self._dropped),
        ):
            yield kind(f"elasticpy_{name}", meaning, value=value)


def _timers(vitals: Vitals) -> Iterator[Metric]:
    gauges: dict[str, tuple[str, Callable[[Census], float]]] = {
        "waiting": ("Timers that wait to run.", lambda census: census.waiting),
        "due": ("Waiting timers whose time has come.", lambda census: census.due),
        "failed": ("Timers that have used up their retries.", lambda census: census.failed),
        "overdue_seconds": (
            "The age of the oldest due timer.",
            lambda census: census.behind / 1000,
        ),
    }
    for name, (text, read) in gauges.items() if vitals.timers else ():
        values = ((job, read(census)) for job, census in vitals.timers.items())
        yield _by_job(GaugeMetricFamily, f"timers_{name}", text, values)


def _runs(jobs: Mapping[str, _Job]) -> Iterator[Metric]:
    runs = CounterMetricFamily("elasticpy_runs", "Runs settled here.", labels=["job", "outcome"])
    unfinished = CounterMetricFamily(
        "elasticpy_unfinished_attempts",
        "Attempts that ended and left their run open for another.",
        labels=["job", "cause"],
    )
    lateness = HistogramMetricFamily(
        "elasticpy_run_lateness_seconds",
        "From a scheduled fire to the start of its first attempt.",
        labels=["job"],
    )
    duration = HistogramMetricFamily(
        "elasticpy_run_duration_seconds", "How long attempts took.", labels=["job"]
    )
    for name, job in jobs.items():
        for outcome in _OUTCOMES:
            runs.add_metric([name, outcome], job.endings[outcome])
        for cause in _UNFINISHED:
            unfinished.add_metric([name, cause], job.endings[cause])
        lateness.add_metric([name], job.lateness.buckets(), job.lateness.sum)
        duration.add_metric([name], job.duration.buckets(), job.duration.sum)
    yield from (runs, unfinished, lateness, duration)


def _by_job(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    values: Iterable[tuple[str, float]],
) -> Metric:
    family = kind(f"elasticpy_{name}", meaning, labels=["job"])
    for job, value in values:
        family.add_metric([job], value)
    return family
