"""Simulated time, and the history of what happened in it."""

import heapq
from random import Random

EPOCH = 1_800_000_000


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        self.now = 0.0
        self.history = []
        self._queue = []
        self._made = 0

    def after(self, delay, action, *args):
        self.at(self.now + delay, action, *args)

    def at(self, when, action, *args):
        self._made += 1
        heapq.heappush(self._queue, (max(when, self.now), self._made, action, args))

    def run(self, until, stop=None):
        queue, turns = self._queue, 0
        while queue and queue[0][0] <= until:
            self.now, _, action, args = heapq.heappop(queue)
            action(*args)
            turns += 1
            assert turns < 2_000_000, "the simulation spins"
            if stop and stop():
                return
        self.now = until

    def record(self, kind, **facts):
        entry = {"kind": kind, "at": self.now, **facts}
        self.history.append(entry)
        return entry
