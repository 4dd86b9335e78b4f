"""Reaching the primary among a URL's hosts, and seeing that it is fit to be the registry."""

import contextlib
import os
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict

from elasticpy.errors import ConfigError
from elasticpy.registry.address import Tls
from elasticpy.registry.postgres import schema
from elasticpy.registry.postgres.link import ConnectionFailed, PgConnection, cause_of
from elasticpy.registry.postgres.url import INVALID, Url

T = TypeVar("T")
_Candidate = tuple[int, dict[str, Any]]
"""A host's number in the URL, and the options for one of its addresses."""

_OLDEST_SERVER = 13
# psycopg's least. It is what a host that is switched off costs.
_CONNECT_TIMEOUT = 2
_MADE_BY_ANOTHER = ("23505", "42723", "42P06", "42P07")

# Where SERIALIZABLE is the default, a standby would not even say that it is one.
_SURVEY = """
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT json_build_object(
    'standby', pg_is_in_recovery(),
    'read_only', current_setting('transaction_read_only')::boolean,
    'encoding', current_setting('server_encoding'),
    'system', (SELECT system_identifier FROM pg_control_system()),
    'timeline', CASE WHEN NOT pg_is_in_recovery()
        THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) ELSE '' END,
    'has_schema', EXISTS (SELECT FROM pg_namespace WHERE nspname = {0}),
    'keyed', ARRAY(SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        JOIN pg_index ON indrelid = c.oid WHERE nspname = {0} AND indisprimary),
    'installed', EXISTS (SELECT FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
        WHERE nspname = {0} AND proname = 'registry_format'))
"""


class _Survey(msgspec.Struct, frozen=True):
    """What a server says of itself, and of our schema."""

    standby: bool
    read_only: bool
    encoding: str
    system: int
    """The same on a primary and its standbys."""
    timeline: str
    """Eight hex digits, which rise with each promotion. Empty on a standby."""
    has_schema: bool
    keyed: list[str]
    """The schema's tables that have a primary key."""
    installed: bool


class Hosts:
    """Owns which of a URL's hosts is tried first, and the latest timeline that was seen.

    libpq would always settle on the first host that takes writes. That may be a deposed primary,
    on which no commit ever returns, or on which runs would repeat. The threads of all of a
    registry's sessions share it.
    """

    def __init__(self, url: Url, tls: Tls | None) -> None:
        self.name, self.schema = url.public, url.schema
        try:
            given = conninfo_to_dict(url.libpq)
        except (psycopg.Error, UnicodeError):
            raise ConfigError(INVALID) from None  # libpq's message may quote the password.
        timeout = os.environ.get("PGCONNECT_TIMEOUT") or _CONNECT_TIMEOUT
        defaults = {"connect_timeout": timeout, "fallback_application_name": "elasticpy"}
        fixed = {"client_encoding": "UTF8", "target_session_attrs": "any"}
        self._each = _one_by_one({**defaults, **given, **_tls_options(tls), **fixed})
        self._first = 0
        self._last_reached: str | None = None
        self._timelines: dict[int, str] = {}
        self._noting = threading.Lock()

    def reach(
        self, patience: float, greet: Callable[[PgConnection], T], *, spare: float | None = None
    ) -> tuple[PgConnection, T]:
        """A link to the first host that is fit, and on which `greet` succeeds.

        A caller in a hurry says how many seconds it can `spare` for hosts that are silent.
        """
        failures: dict[str, ConnectionFailed] = {}
        for number, options in self._candidates(self._addresses(failures), spare):
            try:
                reached = self._try(options, patience, greet)
            except ConnectionFailed as error:
                failures[_label(options)] = error
            else:
                self._first, self._last_reached = number, _label(options)
                return reached
        if len(failures) == 1:
            raise failures.popitem()[1]
        causes = "; ".join(f"{host}: {error}" for host, error in failures.items())
        fix = max((error.fix for error in failures.values()), default="")
        advice = max((error.advice for error in failures.values()), default="")
        raise ConnectionFailed(causes or "no answer", fix=fix, advice=advice)

    def former_primaries(self, patience: float) -> list[str]:
        found = {
            _label(options): self._ask(options, patience) for _, options in self._addresses({})
        }
        return [host for host, primary in found.items() if primary and self._is_former(primary)]

    def pass_over(self) -> None:
        """The host that has just failed us is tried last."""
        self._first += 1

    def _addresses(self, failures: dict[str, ConnectionFailed]) -> list[_Candidate]:
        addresses: list[_Candidate] = []
        first, count = self._first, len(self._each)
        for number in ((first + step) % count for step in range(count)):
            try:
                addresses += [(number, options) for options in _by_address(self._each[number])]
            except ConnectionFailed as error:
                failures[_label(self._each[number])] = error
        return addresses

    def _candidates(self, addresses: list[_Candidate], spare: float | None) -> list[_Candidate]:
        """Asks them all first, since only a later timeline elsewhere gives a former primary away.

        One at a time, so that this takes no more connections than a single host does.
        """
        if len(addresses) < 2:
            return addresses
        # A primary that answers is kept waiting by the others alone.
        share = min(spare or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT) / (len(addresses) - 1)
        primaries: list[_Candidate] = []
        others: list[_Candidate] = []
        silent: list[_Candidate] = []
        for number, options in addresses:
            deadline = time.monotonic() + share
            if self._ask(options, share):
                primaries.append((number, options))
            elif time.monotonic() < deadline:
                others.append((number, options))
            # It may only be slow. In a hurry, just the one that last served us is worth the wait.
            elif spare is None or self._last_reached in (None, _label(options)):
                silent.append((number, options))
        return [*primaries, *others, *silent]

    def _ask(self, options: dict[str, Any], seconds: float) -> _Survey | None:
        """What a primary says of itself, if it does so in time. It writes nothing."""
        deadline = time.monotonic() + seconds
        with (
            contextlib.suppress(ConnectionFailed, OSError),
            contextlib.closing(PgConnection(options, self.schema, seconds, deadline)) as link,
        ):
            return None if (found := self._survey(link)).standby else found
        return None

    def _is_former(self, primary: _Survey) -> bool:
        return primary.timeline < self._timelines[primary.system]

    def _try(
        self, options: dict[str, Any], patience: float, greet: Callable[[PgConnection], T]
    ) -> tuple[PgConnection, T]:
        try:
            with contextlib.ExitStack() as stack:
                link = PgConnection(options, self.schema, patience)
                stack.callback(link.close)
                self._prepare(link)
                greeting = greet(link)
                stack.pop_all()
        except OSError as error:  # The process may be out of file descriptors for a while.
            raise ConnectionFailed(cause_of(error)) from None
        return link, greeting

    def _prepare(self, link: PgConnection) -> None:
        if link.version < _OLDEST_SERVER:
            fix = f"Use version {_OLDEST_SERVER} or later."
            raise ConnectionFailed(f"it is PostgreSQL {link.version}", fix=fix)
        found = self._survey(link)
        if found.standby:
            raise ConnectionFailed(
                "it is a read-only standby, and the registry needs the primary (the URL may list "
                "both)"
            )
        if found.read_only:
            raise ConnectionFailed(
                "it is read-only, since default_transaction_read_only is on",
                advice="Set default_transaction_read_only = off where it was turned on: for the "
                "role, the database or the server, or in the URL's options.",
            )
        if found.encoding != "UTF8":
            fix = "Name a database whose encoding is UTF8."
            raise ConnectionFailed(f"its encoding is {found.encoding}", fix=fix)
        if self._is_former(found):
            raise ConnectionFailed(
                "it is a former primary, whose standby has been promoted (if it was put back on "
                "purpose, restart this process)"
            )
        if not found.installed:
            self._install(link, found.has_schema)
        if (stored := int(link.call("registry_format"))) != schema.FORMAT:
            raise ConnectionFailed(
                f"its schema has format {stored}, and this release reads format {schema.FORMAT}",
                fix="Upgrade elasticpy.",
            )
        # A dump brings the keys last. A write before then doubles rows, so that they never come,
        # and without them two clients could create one node.
        if found.installed and (bare := set(schema.TABLES) - set(found.keyed)):
            raise ConnectionFailed(
                f"its table {min(bare)} is missing or has no primary key",
                advice="If no dump is being loaded now, drop the schema and load the dump again.",
            )

    def _survey(self, link: PgConnection) -> _Survey:
        answer = link.run(_SURVEY.format(link.literal(self.schema)))
        found = msgspec.json.decode(answer, type=_Survey)
        if not found.standby:
            with self._noting:
                known = self._timelines.get(found.system, "")
                self._timelines[found.system] = max(known, found.timeline)
        return found

    def _install(self, link: PgConnection, has_schema: bool) -> None:
        wait = f"SET LOCAL lock_timeout = {int(link.patience * 1000)};"
        try:
            link.run(wait + schema.creation(self.schema, exists=has_schema))
        except ConnectionFailed as error:
            if error.code not in _MADE_BY_ANOTHER:
                raise
            if not self._survey(link).installed:
                fix = "Give the registry a schema of its own, with ?schema=NAME after the URL."
                raise ConnectionFailed(str(error), fix=fix) from None


def _one_by_one(options: dict[str, Any]) -> list[dict[str, Any]]:
    lists = {k: str(options[k]).split(",") for k in ("host", "hostaddr", "port") if k in options}
    count = max(map(len, lists.values()), default=1)
    if any(len(values) not in (1, count) for values in lists.values()):
        raise ConfigError(INVALID)
    return [
        {**options, **{key: values[number % len(values)] for key, values in lists.items()}}
        for number in range(count)
    ]


def _by_address(options: dict[str, Any]) -> list[dict[str, Any]]:
    """One name may stand for a primary and its standbys, and so may PGHOST."""
    try:
        return conninfo_attempts(options)
    except (psycopg.Error, UnicodeError) as error:
        raise ConnectionFailed(cause_of(error)) from None


def _label(options: dict[str, Any]) -> str:
    host, address = options.get("host", ""), options.get("hostaddr")
    at = f" ({address})" if address and address != host else ""
    return f"{host}:{options.get('port') or 5432}{at}"


def _tls_options(tls: Tls | None) -> dict[str, str]:
    if tls is None:
        return {}
    options = {
        "sslmode": "verify-full",
        # The OpenSSL in psycopg's wheel does not know where this system keeps its authorities.
        "sslrootcert": tls.ca or ssl.get_default_verify_paths().cafile or "system",
        "sslcert": tls.cert,
        "sslkey": tls.key or tls.cert,
        "sslpassword": tls.key_password,
    }
    return {key: value for key, value in options.items() if value}
