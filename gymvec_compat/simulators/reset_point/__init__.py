"""Any env whose ``step`` has the usual skeleton: physics, flags, reset, observation.

Start at ``simulator.py``, which follows a reset plan inside such a step. ``task.py`` calls the env
as its profile says. A simulator's stock ``step`` needs nothing of ``own_step/``.
"""
