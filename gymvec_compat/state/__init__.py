"""Hooking into a task, and taking back what its code writes and draws. Internal."""
