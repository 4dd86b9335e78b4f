"""The registry: a narrow port, ZooKeeper and SQLite behind it, and the tree that we keep."""
