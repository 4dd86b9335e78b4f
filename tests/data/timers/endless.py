"""Queries that go on when their client has gone."""

ENDLESS = {
    "postgresql": "SELECT pg_sleep(600)",
    "mysql": "SELECT BENCHMARK(10000000000, SHA2(1, 256))",
    "sqlite": "WITH RECURSIVE c AS (SELECT 1 UNION ALL SELECT 1 FROM c) SELECT COUNT(*) FROM c",
}
UNDER_WAY = {
    "postgresql": "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
    "AND state = 'active' AND query LIKE 'SELECT pg_sleep%'",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() "
    "AND info LIKE 'SELECT BENCHMARK%'",
}
