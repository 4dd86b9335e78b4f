"""A session of any registry, which waits for each answer and keeps its notices."""

from elasticpy.registry.port import Changed, Connected, Get, Sync, Transact


class Session:
    def __init__(self, registry, wait):
        self.registry, self.wait = registry, wait
        self.notices = []
        self.connection = registry.connect(self.notices.append)
        self.connected = wait(lambda: [n for n in self.notices if isinstance(n, Connected)])[0]

    def ask(self, request):
        replies = []
        self.connection.submit(request, replies.append)
        return self.wait(lambda: replies)[0]

    def do(self, *ops):
        return self.ask(Transact(ops))

    def changes(self):
        """All that the writes so far have set off."""
        self.ask(Sync())
        self.ask(Get("/"))
        found = [notice.request for notice in self.notices if isinstance(notice, Changed)]
        self.notices.clear()
        return found


def heard(session, kind):
    return [notice for notice in session.notices if isinstance(notice, kind)]
