"""One stream of events, and its subscribers: logs, metrics, history and alerts."""
