"""Tools for working on a simulator from outside: hooks, snapshots and replayed observations."""
