"""The real worker loop, against a simulated registry and clock, in one thread."""
