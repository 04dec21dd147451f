"""Tools for working on a simulator from outside. ``observer`` is the way in."""
