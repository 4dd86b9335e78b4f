"""Which registry to use, and how to get in."""

import re
from dataclasses import dataclass, field

from elasticpy.errors import ConfigError
from elasticpy.registry.postgres import url

_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?")
_SASL = re.compile(r"[^:]+:.+|kerberos(/[\w.-]+)?")


@dataclass(frozen=True)
class Tls:
    """With no `ca`, the system's authorities are trusted. The host name is always checked."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    key_password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Address:
    where: str = field(repr=False)
    """`host:port,host:port[/chroot]`, a PostgreSQL URL, `embedded`, or `embedded:FILE`."""
    session_timeout: float = 10
    digest: str | None = field(default=None, repr=False)
    """`user:password`"""
    tls: Tls | None = None
    sasl: str | None = field(default=None, repr=False)
    """`user:password` for DIGEST-MD5, or `kerberos` with an optional `/SERVICE`."""

    def __post_init__(self) -> None:
        if not isinstance(self.where, str):
            raise ConfigError("The registry's address must be text. Write 'host:2181,host:2181'.")
        if not 0.1 <= self.session_timeout <= 3600:
            raise ConfigError(
                f"The session timeout is {self.session_timeout:g} s. Give 0.1 to 3600 seconds."
            )
        if self.digest is not None and ":" not in self.digest:
            raise ConfigError("The ZooKeeper digest has no ':'. Write it as user:password.")
        if self.sasl is not None and not (
            isinstance(self.sasl, str) and _SASL.fullmatch(self.sasl)
        ):
            raise ConfigError("The SASL login is not valid. Write user:password, or 'kerberos'.")
        if self.postgres:
            url.parse(self.where)
        elif not self.embedded:
            _zookeeper_servers(self.where)

    @property
    def embedded(self) -> bool:
        return self.where.partition(":")[0] == "embedded"

    @property
    def postgres(self) -> bool:
        return url.is_url(self.where)

    @property
    def plain_servers(self) -> list[tuple[str, int]]:
        """ZooKeeper's hosts and ports, if they are reached with no TLS and no login."""
        if self.embedded or self.postgres or self.tls or self.digest or self.sasl:
            return []
        return _zookeeper_servers(self.where)


def without_password(address: str) -> str:
    try:
        return url.parse(address).public if url.is_url(address) else address
    except ConfigError:
        return "postgresql://(not valid)"


def one_address(registry: str | None, zk: str | None) -> str:
    """`zk=` is another name for `registry=`."""
    if registry and zk and registry != zk:
        raise ConfigError("registry= and zk= are two names for one thing. Give only registry=.")
    if registry is None and zk is None:
        raise ConfigError(
            "Say where the workers meet: registry='host:2181' for ZooKeeper, a postgresql:// URL, "
            "or registry='embedded' for this machine alone."
        )
    return registry or zk or ""


def _zookeeper_servers(zk: str) -> list[tuple[str, int]]:
    """Each host and its port. It refuses an address that is not valid."""
    hosts, _, chroot = zk.partition("/")
    matches = [_HOST.fullmatch(host.strip()) for host in hosts.split(",")]
    servers = [(match[1].strip("[]"), int(match[2] or 2181)) for match in matches if match]
    valid = all(matches) and all(0 < port < 65536 for _, port in servers)
    steps = chroot.rstrip("/").split("/") if chroot else []
    if not valid or any(step in ("", ".", "..") for step in steps):
        shown = repr(zk) if not re.search("[@=]", zk) else "with credentials in it"
        raise ConfigError(
            f"The registry's address {shown} is not valid. Write ZooKeeper's host:port,host:port "
            "with an optional /chroot, a postgresql:// URL, or 'embedded' for one machine."
        )
    return servers
