"""kazoo 2.11, held to one session, with a workaround for each of its traps."""

import contextlib
import logging
import select
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.handlers.threading import KazooTimeoutError, SequentialThreadingHandler
from kazoo.protocol import serialization
from kazoo.protocol.connection import PING_XID, STOP_CONNECTING, ConnectionHandler
from kazoo.protocol.states import KeeperState
from kazoo.retry import ForceRetryError

from elasticpy.errors import AccessDenied
from elasticpy.registry.address import Address
from elasticpy.registry.lease_clock import lease_time
from elasticpy.registry.zookeeper import security
from elasticpy.registry.zookeeper.servers import Server, Servers
from elasticpy.registry.zookeeper.sightings import Sightings
from elasticpy.registry.zookeeper.touches import Touches
from elasticpy.registry.zookeeper.wire import quorum_write

# kazoo logs the session's password and the digest at low levels, so its records go nowhere.
_SILENT = logging.Logger("kazoo", logging.CRITICAL + 1)
_OVER = (KeeperState.EXPIRED_SESSION, KeeperState.AUTH_FAILED, KeeperState.CLOSED)
_NOT_READY = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_READ_AHEAD = 65_536
_REFUSALS = exceptions.AuthFailedError, exceptions.SessionClosedRequireSaslError


class Observer(Protocol):
    def on_connected(self, session: int, timeout: float, address: str) -> None: ...

    def on_disconnected(self, error: Exception | None) -> None: ...

    def on_ended(self, refusal: str) -> None: ...


class _InlineHandler(SequentialThreadingHandler):  # type: ignore[misc]
    """Runs callbacks on the connection's thread: ours never block, and a hop costs latency."""

    def __init__(self) -> None:
        super().__init__()
        self.unread = bytearray()
        """What has been taken from the socket ahead of need."""

    def create_connection(self, **_: object) -> socket.socket:
        """kazoo's own waits a whole session timeout for one server, and takes no TLS context."""
        sock: socket.socket = self.dial()
        return sock

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def dispatch_callback(self, callback: Any) -> None:
        callback.func(*callback.args)

    def select(
        self, read: Sequence[Any], write: Sequence[Any], _: object, timeout: float
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """kazoo builds an epoll object for each call, and misses what TLS has already read."""
        if len(read) > 1 and self.unread:
            return [read[0]], [], []  # kazoo's main loop, which also listens for requests.
        if read and hasattr(read[0], "pending") and read[0].pending():
            return [read[0]], [], []
        poller = select.poll()
        for sock in read or write:
            poller.register(sock, select.POLLIN if read else select.POLLOUT)
        ready = dict(poller.poll(timeout * 1000))
        found = [sock for sock in read or write if sock.fileno() in ready]
        return (found, [], []) if read else ([], found, [])


class _Connection(ConnectionHandler):  # type: ignore[misc]
    """Owns the search for a server, and all that is said to it before the session is handed on."""

    def __init__(self, client: "KazooLink", retry: Any) -> None:
        super().__init__(client, retry, logger=_SILENT)
        self._servers = Servers(client.address.session_timeout)
        self._pings: deque[float] = deque()
        self._seen = 0
        self._wait = 0.0
        self._failure: Exception | None = None

    def zk_loop(self) -> None:
        """kazoo leaves the sockets that wake this thread to a `close` from some other one."""
        try:
            super().zk_loop()
        finally:
            self.client.observer.on_ended("")
            self.close()

    def _send_ping(self, connect_timeout: float) -> None:
        """kazoo always pings, which would keep alive the session of a worker that hangs."""
        if self.client.pings:
            self._pings.append(lease_time())
            super()._send_ping(connect_timeout)

    def _read(self, length: int, timeout: float) -> bytes:
        """kazoo makes four system calls a reply. Beside busy threads, each waits for the GIL."""
        unread = self.handler.unread
        with self._socket_error_handling():
            while len(unread) < length:
                try:
                    if not (chunk := self._socket.recv(_READ_AHEAD)):
                        raise exceptions.ConnectionDropped("socket connection broken")
                    unread += chunk
                except _NOT_READY:
                    if not self.handler.select([self._socket], [], [], timeout)[0]:
                        raise KazooTimeoutError("socket time-out during read") from None
        data = bytes(unread[:length])
        del unread[:length]
        return data

    def _write(self, msg: bytes, timeout: float) -> None:
        """Likewise, it asks whether the socket has room before it tries."""
        sent = 0
        with self._socket_error_handling(), contextlib.suppress(*_NOT_READY):
            sent = self._socket.send(msg)
        super()._write(msg[sent:], timeout)

    def _read_header(self, timeout: float) -> Any:
        """kazoo tells nobody that a ping was answered, and a beat's lag depends on that."""
        found = super()._read_header(timeout)
        if found[0].xid == PING_XID:
            self.client.touches.note(self._pings.popleft(), lease_time())
        return found

    def _connect_loop(self, retry: Any) -> Any:
        """kazoo's shuffles the servers, whatever each did before, and only logs its failures."""
        client, refusal = self.client, ""
        if not (servers := self._servers.in_order(self._expand_client_hosts())):
            client.observer.on_disconnected(OSError("no host name resolves"))
        for server in servers:
            if client._stopped.is_set() or self._connect_attempt(*server, retry) is STOP_CONNECTING:
                return STOP_CONNECTING
            failure = self._failure
            silent = isinstance(failure, KazooTimeoutError | TimeoutError)
            self._servers.left(server, silent=silent)
            if failure is None:
                raise ForceRetryError
            refusal = str(failure) if isinstance(failure, AccessDenied) else refusal
        if refusal:
            # Each further try would keep the session alive, with shards that it cannot run.
            client.observer.on_ended(refusal)
            return STOP_CONNECTING
        raise ForceRetryError

    def _connect(self, host: str, hostip: str, port: int) -> Any:
        client, server = self.client, (host, hostip, port)
        self._failure = None
        self._wait = self._servers.wait_for_answer(server, resuming=bool(client._session_id))
        self.handler.dial = partial(self._dial, server)
        self._pings.clear()
        self.handler.unread.clear()
        # A server that came back empty refuses, for ever, a client that has seen a later zxid.
        # So we claim none, and catch up before anything else is sent.
        self._seen = max(self._seen, client.last_zxid)
        client.last_zxid, dialled = 0, lease_time()
        try:
            read_timeout, connect_timeout = super()._connect(host, hostip, port)
            if client.address.sasl:
                security.log_in(client.address.sasl, host, self._exchange)
            self._catch_up()
            self._create_chroot()
            with self._socket_error_handling():
                address = self._socket.getsockname()[0]
        except exceptions.SessionExpiredError:
            raise
        except Exception as error:
            refused = isinstance(error, _REFUSALS)
            self._failure = self._failure or error
            if refused:
                self._failure = AccessDenied(security.refusal(client.address))
            if not isinstance(self._failure, AccessDenied):
                client.observer.on_disconnected(error)
            # Anything else would end kazoo's thread.
            raise exceptions.ConnectionDropped from None
        if client._stopped.is_set():
            raise exceptions.SessionExpiredError("closed while connecting")
        # kazoo keeps only the timeout that it asked for; it reads for 2/3 of the negotiated one.
        timeout = round(read_timeout * 1.5) / 1000
        client.touches, client.serving = Touches(dialled, timeout), True
        client.observer.on_connected(client._session_id, timeout, address)
        return read_timeout, connect_timeout

    def _dial(self, server: Server) -> socket.socket:
        try:
            sock = socket.create_connection(server[1:], self._servers.wait_to_connect())
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(self._wait)
            context = self.client.tls_context()
            return context.wrap_socket(sock, server_hostname=server[0]) if context else sock
        except TimeoutError as error:
            self._failure = error
            raise

    def _invoke(self, timeout: float, request: Any, xid: int | None = None) -> Any:
        """kazoo's wait during a handshake is a fixed share of the timeout. `Servers` sets ours."""
        return super()._invoke(self._wait, request, xid)

    def _ask(self, request: Any) -> Any:
        """Unlike `_invoke`, gives the answer."""
        self._submit(request, self._wait, 1)
        header, reply, offset = self._read_header(self._wait)
        if header.err:
            raise exceptions.EXCEPTIONS[header.err]()
        return request.deserialize(reply, offset)

    def _exchange(self, token: bytes) -> bytes | None:
        challenge: bytes | None = self._ask(serialization.SASL(token))[0]
        return challenge

    def _catch_up(self) -> None:
        """A server may be behind us, even after a sync: a new leader's zxid is ahead of any write.

        Our own write comes after all that we have seen, unless the data has gone back in time.
        """
        zxid = self._invoke(self._wait, quorum_write(), xid=1)
        with contextlib.suppress(exceptions.NoAuthError):
            if zxid <= self._seen or self.client.sightings.any_undone(self._stat):
                raise exceptions.SessionExpiredError("restored to an earlier state")
        self.client.last_zxid = zxid

    def _stat(self, path: str) -> Any:
        try:
            return self._ask(serialization.Exists(path, None))
        except exceptions.NoNodeError:
            return None

    def _create_chroot(self) -> None:
        path = ""
        for step in self.client.prefix.split("/")[1:]:
            path += f"/{step}"
            with contextlib.suppress(exceptions.NodeExistsError, exceptions.NoAuthError):
                self._ask(serialization.Create(path, b"", self.client.acl, 0))


class KazooLink(KazooClient):  # type: ignore[misc]
    """Owns the socket and kazoo's connection thread, on which it calls its observer.

    `prefix` is the chroot, which callers add to paths themselves.
    """

    def __init__(
        self, address: Address, observer: Observer, resume: tuple[int, bytes] | None, pings: bool
    ) -> None:
        hosts, _, chroot = address.where.partition("/")
        super().__init__(
            hosts=hosts.replace(" ", ""),
            timeout=address.session_timeout,
            client_id=resume,
            handler=_InlineHandler(),
            logger=_SILENT,
            auth_data=[("digest", address.digest)] if address.digest else None,
            # By default the delay doubles up to an hour, and a finite count gives up for good.
            connection_retry={"max_tries": -1, "delay": 0.05, "max_delay": 0.5},
        )
        self.address = address
        self.observer = observer
        self.pings = pings
        self.serving = False
        self.prefix = f"/{chroot}".rstrip("/")
        self.acl = security.acl_of(address)
        self.sightings = Sightings()
        self.touches = Touches(lease_time(), address.session_timeout)
        self._connection = _Connection(self, self._conn_retry.copy())

    def tls_context(self) -> ssl.SSLContext | None:
        """Made for each connection, so that renewed files are used."""
        return security.tls_context(self.address.tls) if self.address.tls else None

    def _session_callback(self, state: str) -> None:
        if state in _OVER:
            # Left alone, kazoo would send our next request under a new session.
            self._stopped.set()
            self.observer.on_ended("")
        elif state == KeeperState.CONNECTING and self.serving:
            self.serving = False
            self.observer.on_disconnected(None)
        super()._session_callback(state)

    @property
    def password(self) -> bytes:
        """With the session's id, it lets another process take the session over."""
        return bytes(self._session_passwd)

    def send(self, message: Any, result: Any) -> None:
        """kazoo calls `result.set` or `result.set_exception` on the connection's thread."""
        self._call(message, result)

    def note_watch(self, path: str, watcher: Any, *, children: bool) -> None:
        """For a watch that was set by a message which kazoo does not know."""
        (self._child_watchers if children else self._data_watchers)[path].add(watcher)

    def drop_socket(self) -> None:
        """A client that keeps sending never notices a dead link by itself."""
        if (sock := self._connection._socket) is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def abandon(self) -> None:
        """Unlike `stop`, does not block on a dead link."""
        self._stopped.set()
        self.drop_socket()
