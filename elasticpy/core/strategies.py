"""Who owns which shard: the built-in strategies, and the check on any strategy's answer."""

import inspect
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import islice

from elasticpy.core.balancing import UsualDurations, balance, weigh

Assignment = Mapping[str, Sequence[int]]

# Takes the job's name, its total, its instances by descending id, and the previous assignment.
# One that has a parameter `durations` is given those too, by name.
Strategy = Callable[..., Assignment]


def avg_allocation(
    job: str, total: int, instances: Sequence[str], previous: Assignment
) -> dict[str, list[int]]:
    """Equal blocks in the instances' order, then one leftover shard each to the first ones."""
    if not instances:
        return {}
    size = total // len(instances)
    shares = {name: list(range(n * size, (n + 1) * size)) for n, name in enumerate(instances)}
    for name, shard in zip(instances, range(size * len(instances), total), strict=False):
        shares[name].append(shard)
    return shares


def odevity(
    job: str, total: int, instances: Sequence[str], previous: Assignment
) -> dict[str, list[int]]:
    """AVG_ALLOCATION, with the instances reversed when the job name's hash is even."""
    order = instances if _java_hash(job) % 2 else instances[::-1]
    return avg_allocation(job, total, order, previous)


def round_robin(
    job: str, total: int, instances: Sequence[str], previous: Assignment
) -> dict[str, list[int]]:
    """AVG_ALLOCATION, with the instances rotated by the job name's hash."""
    turn = abs(_java_hash(job)) % max(len(instances), 1)
    return avg_allocation(job, total, [*instances[turn:], *instances[:turn]], previous)


def single_sharding_balance(
    job: str, total: int, instances: Sequence[str], previous: Assignment
) -> dict[str, list[int]]:
    """AVG_ALLOCATION, beginning one instance further on each time.

    ElasticJob draws the beginning from its clock. To take the next spreads the work as well.
    """
    for place, name in enumerate(instances, 1):
        if 0 in previous.get(name, ()):
            return avg_allocation(job, total, [*instances[place:], *instances[:place]], previous)
    return round_robin(job, total, instances, previous)


def sticky(
    job: str, total: int, instances: Sequence[str], previous: Assignment
) -> dict[str, list[int]]:
    """Even counts, keeping every owner that they allow.

    The counts come from a ranking that no other instance affects. So a join never raises one,
    a leave never lowers one, and the odd shards of different jobs land on different workers.
    """
    if not instances:
        return {}
    size, odd = divmod(total, len(instances))
    ranked = sorted(instances, key=lambda name: _rank(job, name))
    counts = {name: size + (place < odd) for place, name in enumerate(ranked)}

    free = set(range(total))
    shares: dict[str, list[int]] = {}
    for name in instances:
        shares[name] = sorted(free.intersection(previous.get(name, ())))[: counts[name]]
        free.difference_update(shares[name])
    unowned = iter(sorted(free))
    for name, share in shares.items():
        share.extend(islice(unowned, counts[name] - len(share)))
        share.sort()
    return shares


def balanced(
    job: str,
    total: int,
    instances: Sequence[str],
    previous: Assignment,
    durations: UsualDurations | None = None,
) -> dict[str, list[int]]:
    """Even sums of usual durations, with few moves. It is STICKY while those are unknown.

    So it is too where each shard can have a worker to itself, since STICKY spreads such jobs.
    """
    if 0 < len(instances) < total and (weights := weigh(total, durations or {})):
        return balance(weights, instances, previous)
    return sticky(job, total, instances, previous)


def takes_durations(strategy: Strategy) -> bool:
    """A strategy asks for them by having a parameter of that name."""
    try:
        found = inspect.signature(strategy).parameters["durations"]
    except (KeyError, TypeError, ValueError):
        return False
    return found.kind in (found.POSITIONAL_OR_KEYWORD, found.KEYWORD_ONLY)


BUILT_IN: dict[str, Strategy] = {
    "AVG_ALLOCATION": avg_allocation,
    "BALANCED": balanced,
    "ODEVITY": odevity,
    "ROUND_ROBIN": round_robin,
    "SINGLE_SHARDING_BALANCE": single_sharding_balance,
    "STICKY": sticky,
}
RESERVED = frozenset({"AVG_ALLOCATION", "ODEVITY", "ROUND_ROBIN", "STICKY"})
"""The first release's. A user may already have a strategy under any later name, and keeps it."""


def assign(
    strategy: Strategy,
    job: str,
    total: int,
    instances: Iterable[str],
    previous: Assignment,
    durations: UsualDurations | None = None,
) -> tuple[dict[str, list[int]], str | None]:
    """Each instance's shards, and the strategy's fault if STICKY stood in for it.

    The fault is in words that can follow "the strategy".
    """
    ordered = sorted(set(instances), reverse=True)
    if not ordered:
        return {}, None
    copy = {name: list(shards) for name, shards in previous.items()}
    try:
        more = {} if durations is None else {"durations": dict(durations)}
        answer = strategy(job, total, list(ordered), copy, **more)
        fault = _fault(answer, total, set(ordered))
        if fault is None:
            return {name: sorted(answer.get(name, ())) for name in ordered}, None
    except (Exception, SystemExit) as error:
        fault = f"raised {type(error).__name__}({str(error)[:200]!r})"
    return sticky(job, total, ordered, previous), fault


def _fault(answer: object, total: int, instances: set[str]) -> str | None:
    if not isinstance(answer, Mapping):
        return f"returned {reprlib.repr(answer)} instead of a mapping from instance to shards"
    owned: set[int] = set()
    for name, shards in answer.items():
        if name not in instances:
            return f"named {name!r}, which is not one of the instances"
        if not isinstance(shards, Collection):
            return f"gave {name} {reprlib.repr(shards)} instead of a list of shards"
        for shard in shards:
            if type(shard) is not int or not 0 <= shard < total:
                return f"gave out {reprlib.repr(shard)}, which is not a shard from 0 to {total - 1}"
            if shard in owned:
                return f"gave out shard {shard} twice"
            owned.add(shard)
    if missing := sorted(set(range(total)) - owned):
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        return f"left shard {missing[0]}{others} without an owner"
    return None


def _java_hash(text: str) -> int:
    """Java's `String.hashCode`: over UTF-16 code units, as a signed 32-bit number."""
    data = text.encode("utf-16-be", "surrogatepass")
    value = 0
    for high, low in zip(data[::2], data[1::2], strict=True):
        value = (31 * value + (high << 8 | low)) % 2**32
    return value - 2**32 if value >= 2**31 else value


def _rank(job: str, instance: str) -> bytes:
    return blake2b(f"{job}\0{instance}".encode(errors="surrogatepass"), digest_size=8).digest()
