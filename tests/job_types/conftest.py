import pytest

from tests.job_types.service import Service


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def service():
    with Service() as server:
        yield server
