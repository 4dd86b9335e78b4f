"""Decisions as pure functions: no I/O, no clock, no thread. Instants are epoch milliseconds."""
