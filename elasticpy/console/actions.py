"""What a POST may ask for. Each calls one operation, and says in a sentence what came of it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from elasticpy.admin import Admin
from elasticpy.admin.cancelling import what_is_cancelled
from elasticpy.admin.request_notes import find_parameter_note
from elasticpy.console import editor
from elasticpy.console.runs import FireKey
from elasticpy.core.job.config import MAX_SHARDS
from elasticpy.errors import ConfigError
from elasticpy.text.wording import name_shards


class Choice(Struct, forbid_unknown_fields=True):
    """Unknown fields are refused, lest a misspelt choice of shards be taken for all."""

    shards: str = ""
    reason: str = ""

    def chosen(self) -> list[int] | None:
        if not self.shards.strip():
            return None
        spans = []
        for part in self.shards.split(","):
            match = re.fullmatch(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", part.strip())
            low, high = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
            if not low <= high < MAX_SHARDS:
                raise ConfigError(f"{part.strip()[:40]!r} is not a shard. Write them as 0, 3, 5-9.")
            spans.append((low, high))
        shards: list[int] = []
        # Each shard is listed once, however many of the ranges hold it.
        for low, high in sorted(spans):
            shards += range(max(low, shards[-1] + 1 if shards else 0), high + 1)
        return shards

    def named(self, job: str) -> str:
        chosen = self.chosen()
        return job if chosen is None else f"{name_shards(chosen)} of {job}"


class Trigger(Choice):
    parameter: str = ""


class Rerun(Choice):
    fire: str = ""
    """As in the address of its page. Without one, it is the latest that `status` names."""
    hook: str = ""
    """Any text asks for only the hook that raised."""


class Edit(Struct, forbid_unknown_fields=True):
    changes: dict[str, str]
    version: int
    reason: str = ""


class Answer(Struct):
    message: str
    warnings: Sequence[str] = ()
    """Why less may come of it than the message suggests."""


def _trigger(admin: Admin, job: str, body: Trigger) -> Answer:
    request = admin.trigger(
        job, parameter=body.parameter or None, shards=body.chosen(), reason=body.reason
    )
    return Answer(f"Triggered {body.named(job)}, as request {request.id}.", request.notes)


def _rerun(admin: Admin, job: str, body: Rerun) -> Answer:
    which = FireKey.parse(body.fire).for_rerun() if body.fire else {}
    request = admin.rerun(
        job, **which, shards=body.chosen(), hook=bool(body.hook), reason=body.reason
    )
    fire = request.fire_time.isoformat()
    if body.hook:
        return Answer(f"Calling the hook of the fire of {fire} again.")
    shards = name_shards(request.shards or ())
    gets = find_parameter_note(request.notes)
    said = f"Rerunning the fire of {fire} on {shards}."
    warnings = [note for note in request.notes if note != gets]
    return Answer(f"{said} {gets}" if gets in request.notes else said, warnings)


def _pause(admin: Admin, job: str, body: Choice) -> Answer:
    done = admin.pause(job, shards=body.chosen(), reason=body.reason)
    if done.changed:
        return Answer(f"Paused {body.named(job)}. Open runs go on.", done.notes)
    if body.reason.strip() and body.chosen() is None:
        return Answer(f"{job} stays paused, with the new reason.", done.notes)
    return _needless(f"Already paused: {body.named(job)}.", done.notes)


def _resume(admin: Admin, job: str, body: Choice) -> Answer:
    done = admin.resume(job, shards=body.chosen(), reason=body.reason)
    if done.changed:
        return Answer(f"Resumed {body.named(job)}.", done.notes)
    return _needless(f"Was not paused: {body.named(job)}.", done.notes)


def _cancel(admin: Admin, job: str, body: Choice) -> Answer:
    done = admin.cancel(job, shards=body.chosen(), reason=body.reason)
    if words := what_is_cancelled(done):
        return Answer(f"Cancelling {words}.")
    return _needless(f"No run of {body.named(job)} is open, and no request waits.")


def _needless(message: str, notes: Sequence[str] = ()) -> Answer:
    return Answer(message, ["Nothing was changed or recorded.", *notes])


def _config(admin: Admin, job: str, body: Edit) -> Answer:
    change = editor.edit(admin, job, body.changes, body.version, preview=False, reason=body.reason)
    said = f"Saved {', '.join(change.changes)}." if change.changes else "Nothing changed."
    return Answer(said, change.notes)


ACTIONS: dict[str, tuple[type[Struct], Callable[[Admin, str, Any], Answer]]] = {
    "trigger": (Trigger, _trigger),
    "rerun": (Rerun, _rerun),
    "pause": (Choice, _pause),
    "resume": (Choice, _resume),
    "cancel": (Choice, _cancel),
    "config": (Edit, _config),
}
