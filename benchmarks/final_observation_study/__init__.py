"""Does it matter what a time-out bootstraps from? See ``docs/does-it-matter.md``.

All runs of one task and algorithm train together, as one batch of independent networks.
"""
