"""Any env whose ``step`` has the usual skeleton: physics, flags, reset, observation.

``simulator.py`` follows a reset plan inside such a step. ``task.py`` calls the env as its profile
says, and ``passes.py`` takes the final observation. The rest serves a ``step`` of the task's own.
"""
