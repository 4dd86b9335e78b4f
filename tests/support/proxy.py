"""A TCP proxy on loopback, to put network faults between a client and a server."""

import socket
import threading
from contextlib import suppress

from tests.support.ports import release_port, reserve_port


class Proxy:
    """Listens at `hosts` from the moment it is made. Each fault lasts until the next, or `heal`."""

    def __init__(self, port):
        self._target = port
        self.port = reserve_port()
        self.hosts = f"127.0.0.1:{self.port}"
        self._fault = None
        self._closed = False
        self._links = set()
        self._changed = threading.Condition()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def black_hole(self):
        """Nothing passes, not even a close, and neither side is told.

        As in a real partition, what was sent arrives late, at `heal`. To lose it, `cut` first.
        """
        self._set("black hole")

    def drop_replies(self):
        """Requests pass and replies are lost. A connection that lost any is closed at `heal`."""
        self._set("drop replies")

    def cut(self):
        """Closes every connection, and each new one until `heal`."""
        self._set("cut")

    def heal(self):
        self._set(None)

    def close(self):
        if self._closed:
            return
        self.cut()
        self._closed = True
        # Closing a socket does not wake a thread that is in its accept().
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=10).close()
        self._acceptor.join()
        self._listener.close()
        release_port(self.port)

    def _set(self, fault):
        with self._changed:
            self._fault = fault
            for link in self._links:
                if fault == "cut" or (fault is None and link.lost_replies):
                    link.sever()
            self._changed.notify_all()

    def _accept(self):
        while not self._closed:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=(client,), name="proxy", daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server:
            link = _Link(client, server)
            with self._changed:
                self._changed.wait_for(lambda: self._fault != "black hole")
                if self._fault == "cut":
                    return
                self._links.add(link)
            with suppress(OSError):
                server.connect(("127.0.0.1", self._target))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(
                    target=self._pump, args=(link, server, client), name="proxy", daemon=True
                )
                replies.start()
                self._pump(link, client, server)
                replies.join()
            with self._changed:
                self._links.remove(link)

    def _pump(self, link, source, sink):
        while True:
            try:
                data = source.recv(65_536)
            except OSError:
                data = b""
            with self._changed:
                self._changed.wait_for(lambda: self._fault != "black hole" or link.severed)
                if link.severed:
                    return
                if data and sink is link.client and self._fault == "drop replies":
                    link.lost_replies = True
                    continue
            if not data:
                # Only this direction: the other may still hold bytes from a black hole.
                with suppress(OSError):
                    sink.shutdown(socket.SHUT_WR)
                return
            try:
                sink.sendall(data)
            except OSError:
                return


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.lost_replies = self.severed = False

    def sever(self):
        self.severed = True
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
