"""Real servers and faults, for tests and benchmarks. Nothing here needs pytest."""
