"""The templates, and what they may call. Every value is escaped; none is ever marked safe."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from elasticpy.admin.status.caveats import CAVEATS, retry_is_held
from elasticpy.console import charts, failures
from elasticpy.console.detail import SHARDS_PER_PAGE
from elasticpy.console.fire_detail import MOST_ATTEMPTS
from elasticpy.console.runs import FireKey, state_of
from elasticpy.console.states import STATES
from elasticpy.core.changes import LONGEST_REASON
from elasticpy.core.job.local_keys import is_local
from elasticpy.core.time.durations import format_duration, to_datetime
from elasticpy.text import relative_times
from elasticpy.text.changes import OUTSIDE, by_whom, value_words
from elasticpy.text.progress import progress_words
from elasticpy.text.wording import count, name_shards, ranges, span


def templates(**site: object) -> Environment:
    environment = Environment(
        loader=PackageLoader("elasticpy.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        ago=relative_times.relative,
        by_whom=by_whom,
        clock=relative_times.clock,
        counted=count,
        fire_key=FireKey.of,
        local=to_datetime,
        name_shards=name_shards,
        number="{:,}".format,
        ranges=ranges,
        rate=lambda seconds: format_duration(round(seconds * 1000)),
        span=span,
        state_of=state_of,
        step=lambda name: quote(name, safe=""),
        value_words=value_words,
    )
    environment.tests.update(held=retry_is_held, secret=is_local)
    environment.globals.update(
        site,
        CAVEATS=CAVEATS,
        FAILURES_PER_PAGE=failures.PER_PAGE,
        LONGEST_REASON=LONGEST_REASON,
        MOST_ATTEMPTS=MOST_ATTEMPTS,
        OUTSIDE=OUTSIDE,
        SHARDS_PER_PAGE=SHARDS_PER_PAGE,
        STATES=STATES,
        fire_link=_fire_link,
        link=_link,
        mix=charts.mix,
        progress_words=progress_words,
    )
    # Now, so that nobody's first page waits for it.
    for name in environment.list_templates():
        environment.get_template(name)
    return environment


def _fire_link(job: str, fire: FireKey, shard: int | None = None) -> str:
    page = f"/jobs/{quote(job, safe='')}/fires/{quote(str(fire), safe='')}"
    return page if shard is None else f"{page}?shard={shard}#attempts"


def _link(query: Mapping[str, str], **changes: object) -> str:
    """This page, with some of its query changed."""
    return "?" + urlencode({name: value for name, value in {**query, **changes}.items() if value})
