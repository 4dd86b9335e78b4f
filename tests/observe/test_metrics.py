import httpx
import pytest
from msgspec import structs
from prometheus_client.parser import text_string_to_metric_families

from elasticpy.errors import ConfigError
from elasticpy.observe.events import Event, Vitals
from elasticpy.observe.metrics import Metrics
from tests.support.run_events import run_event

HEALTHY = Vitals(
    turning=True,
    leased=True,
    draining=False,
    stuck=(),
    owned={"closeUnpaid": 2, "idle": 0},
    leading=frozenset({"closeUnpaid"}),
    running=1,
)


@pytest.fixture
def serve():
    opened = []

    def serve(port=0, **vitals):
        opened.append(Metrics(port, lambda: structs.replace(HEALTHY, **vitals), "127.0.0.1"))
        return opened[-1]

    yield serve
    for metrics in opened:
        metrics.close(0)


def get(metrics, path):
    return httpx.get(f"http://127.0.0.1:{metrics.port}{path}", trust_env=False, verify=False)


def scrape(metrics):
    """Each sample by its name without the prefix, then its labels' values in their order."""
    return {
        (sample.name.removeprefix("elasticpy_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(metrics, "/metrics").text)
        for sample in family.samples
    }


def test_each_worker_counts_its_own_events(serve):
    metrics, neighbour = serve(), serve()
    for event in [
        run_event(),
        run_event("failed", retry_in=1.0),
        run_event("failed", attempt=2, lateness=None),
        run_event("skipped"),
        run_event("handed_over", request="ab", lateness=None),
        Event("reshard.completed", "info", {"job": "closeUnpaid"}),
        Event("lease.lost", "warning", {}),
        Event("history.dropped", "warning", {"dropped": 2, "dropped_total": 7}),
    ]:
        metrics(event)
    samples = scrape(metrics)
    expected = {
        ("runs_total", "closeUnpaid", "succeeded"): 1,
        ("runs_total", "closeUnpaid", "failed"): 1,
        ("runs_total", "closeUnpaid", "skipped"): 1,
        ("runs_total", "idle", "lost"): 0,
        ("unfinished_attempts_total", "retry", "closeUnpaid"): 1,
        ("unfinished_attempts_total", "handed_over", "closeUnpaid"): 1,
        ("run_lateness_seconds_bucket", "closeUnpaid", "0.005"): 2,
        ("run_lateness_seconds_count", "closeUnpaid"): 2,
        ("run_duration_seconds_bucket", "closeUnpaid", "1.0"): 0,
        ("run_duration_seconds_bucket", "closeUnpaid", "2.5"): 4,
        ("run_duration_seconds_sum", "closeUnpaid"): 6,
        ("owned_shards", "closeUnpaid"): 2,
        ("leader", "closeUnpaid"): 1,
        ("leader", "idle"): 0,
        ("reshards_total", "closeUnpaid"): 1,
        ("lease_held",): 1,
        ("lease_losses_total",): 1,
        ("history_dropped_total",): 7,
    }
    assert {key: samples[key] for key in expected} == expected
    assert ("last_success_timestamp_seconds", "closeUnpaid") in samples
    assert ("last_success_timestamp_seconds", "idle") not in samples
    assert scrape(neighbour)["runs_total", "closeUnpaid", "succeeded"] == 0


def test_series_do_not_grow_with_shards(serve):
    metrics = serve()
    metrics(run_event())
    before = scrape(metrics).keys()
    for shard in range(10_000):
        metrics(run_event(shard=shard, total=10_000))
    assert scrape(metrics).keys() == before


def test_a_job_name_stays_text(serve):
    metrics, name = serve(), 'a"} 1\\ 订单'
    metrics(run_event(job=name))
    assert scrape(metrics)["runs_total", name, "succeeded"] == 1


@pytest.mark.parametrize(
    ("vitals", "health", "readiness", "cause"),
    [
        ({}, 200, 200, "ok"),
        ({"turning": False}, 503, 200, "loop"),
        ({"stuck": ("job:0of1",)}, 503, 200, "job:0of1"),
        ({"leased": False}, 200, 503, "no lease"),
        ({"draining": True}, 200, 503, "draining"),
    ],
)
def test_probes_say_what_is_wrong(serve, vitals, health, readiness, cause):
    metrics = serve(**vitals)
    alive, ready = get(metrics, "/healthz"), get(metrics, "/readyz")
    assert (alive.status_code, ready.status_code) == (health, readiness)
    assert cause in alive.text + ready.text


def test_a_port_in_use_is_bad_config_until_it_is_freed(serve):
    first = serve()
    with pytest.raises(ConfigError, match=f"port {first.port}: Address already in use"):
        serve(first.port)
    with pytest.raises(ConfigError, match="70000"):
        serve(70_000)
    first.close(0)
    assert get(serve(first.port), "/healthz").status_code == 200
