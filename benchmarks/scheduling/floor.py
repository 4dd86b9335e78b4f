"""Bare kazoo: a claim and a settle for each 200 shards, and nothing else.

All of a fire's claims come before its settles, which is the order that starts runs soonest.
"""

import sys
import time

from kazoo.client import KazooClient

from benchmarks.scheduling.recorder import record

CURSOR = b"x" * 250


def main(hosts, root, seat, total):
    shards = range(int(seat), int(total), 3)
    batches = [shards[start : start + 200] for start in range(0, len(shards), 200)]
    zk = KazooClient(hosts)
    zk.start()
    zk.ensure_path(f"{root}/plan")
    for batch in batches:
        with zk.transaction() as transaction:
            for shard in batch:
                transaction.create(f"{root}/{shard}")
                transaction.create(f"{root}/{shard}/cursor")
    version = 0
    while True:
        fire = time.time() // 1 + 1
        time.sleep(fire - time.time())
        for batch in batches:
            claim = zk.transaction()
            claim.check(f"{root}/plan", 0)
            for shard in batch:
                claim.create(f"{root}/{shard}/running", b"worker", ephemeral=True)
                claim.set_data(f"{root}/{shard}/cursor", CURSOR, version)
            assert claim.commit()[0] is True
            for shard in batch:
                record(time.time(), fire, shard)
        for batch in batches:
            settle = zk.transaction()
            for shard in batch:
                settle.set_data(f"{root}/{shard}/cursor", CURSOR, version + 1)
                settle.delete(f"{root}/{shard}/running")
            assert settle.commit()[-1] is True
        version += 2


if __name__ == "__main__":
    main(*sys.argv[1:])
