import pytest


@pytest.fixture
def url(postgres_url):
    return postgres_url.replace("+psycopg", "")
