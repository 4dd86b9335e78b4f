"""One trial's processes, and what can be read off them."""

import os
import re
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.scheduling import recorder
from tests.support.cluster import Cluster

ROOT = Path(__file__).parents[2]


class Rig:
    def __init__(self, server, *, shards=1, jobs=1, every="1s"):
        self.server = server
        self._folder = tempfile.TemporaryDirectory()
        self.cluster = Cluster(self._folder.name, server.hosts, f"bench-{uuid.uuid4().hex[:8]}")
        sizes = {"SHARDS": str(shards), "JOBS": str(jobs), "EVERY": every}
        self.env = {"RECORDS": self._folder.name, "PYTHONPATH": str(ROOT), **sizes}
        self._others = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        processes = self._family()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if "sentinel" not in process.cmdline():
                    process.kill()
        for other in self._others:
            other.wait()
        self.cluster.client.delete_tree(f"/{self.cluster.namespace}")
        self.cluster.__exit__()
        self._folder.cleanup()

    def worker(self):
        return self.cluster.start("--app", "benchmarks.scheduling.ours", env=self.env, wait=False)

    def python(self, *args, python=sys.executable):
        with Path(self._folder.name, f"other{len(self._others)}.log").open("wb") as log:
            argv, env = [python, "-m", *map(str, args)], {**os.environ, **self.env}
            self._others.append(subprocess.Popen(argv, env=env, stdout=log, stderr=log))
        return self._others[-1]

    def runs(self):
        return recorder.read(self._folder.name)

    def cpu(self):
        """Seconds used so far by the contender's processes, with their children."""
        return sum(cpu_of(process.pid) for process in self._family())

    def transactions(self):
        return int(re.search(r"Zxid: (\w+)", self.server.command("srvr"))[1], 16)

    def requests(self):
        return int(self.server.metrics()["zk_packets_received"])

    def _family(self):
        parents = [each.process for each in self.cluster.workers] + self._others
        alive = [psutil.Process(each.pid) for each in parents if each.poll() is None]
        return [member for one in alive for member in (one, *one.children(recursive=True))]


def cpu_of(pid):
    """From the scheduler's own count, since clock ticks miss work that is done on the second."""
    seconds = 0
    for path in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        with suppress(OSError):
            seconds += int(path.read_text().split()[0]) / 1e9
    return seconds or sum(psutil.Process(pid).cpu_times()[:2])


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]
