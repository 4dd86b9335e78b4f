"""Loopback ports that no other test process takes, even while their server is down."""

import random
import socket
from pathlib import Path

_locks = {}


def reserve_port():
    """A free TCP port, ours until `release_port` or the end of this process.

    The lock is the UDP port of the same number: it holds across users, and the kernel frees it
    however we end. Staying out of the ephemeral range keeps outgoing connections off the port.
    """
    ephemeral = _ephemeral_range()
    candidates = [port for port in range(12_000, 30_000) if port not in ephemeral]
    candidates = candidates or [port for port in range(1024, 65_536) if port not in ephemeral]
    # Not the global generator, which tests seed alike in every process.
    for port in random.SystemRandom().sample(candidates, min(len(candidates), 200)):
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            lock.close()
        else:
            _locks[port] = lock
            return port
    raise RuntimeError(f"No loopback port is free outside the ephemeral {ephemeral}.")


def release_port(port):
    if lock := _locks.pop(port, None):
        lock.close()


def _ephemeral_range():
    try:
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except OSError:
        low, high = 32_768, 65_535
    return range(low, high + 1)
