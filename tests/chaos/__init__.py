"""Faults on real workers and a real ensemble, audited from what the handlers wrote."""
