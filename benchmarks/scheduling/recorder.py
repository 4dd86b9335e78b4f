"""What every contender's handler calls. It writes between fires, never during one."""

import os
import threading
import time
from array import array
from collections import deque
from pathlib import Path

_pending = deque()
_writer_of = set()


def record(started, fire, shard):
    _pending.append((started, fire, shard))
    if os.getpid() not in _writer_of:
        _writer_of.add(os.getpid())
        threading.Thread(target=_write, daemon=True).start()


def _write():
    with Path(os.environ["RECORDS"], f"{os.getpid()}.starts").open("ab", buffering=0) as file:
        while True:
            time.sleep(1 - (time.time() - 0.9) % 1)
            numbers = [number for _ in range(len(_pending)) for number in _pending.popleft()]
            file.write(array("d", numbers).tobytes())


def read(folder):
    """Each run's start, fire time and shard."""
    runs = []
    for path in Path(folder).glob("*.starts"):
        data = path.read_bytes()
        numbers = array("d", data[: len(data) // 24 * 24])
        runs += zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    return runs
