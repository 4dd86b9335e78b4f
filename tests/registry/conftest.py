import pytest

from elasticpy.registry.address import Address
from elasticpy.registry.backends import open_registry
from tests.registry.sessions import Session
from tests.support.waiting import wait_until


@pytest.fixture
def session():
    sessions = []

    def connect(where, timeout=20, **more):
        sessions.append(Session(open_registry(Address(where, timeout, **more)), wait_until))
        return sessions[-1]

    yield connect
    for each in sessions:
        each.connection.close(1)
