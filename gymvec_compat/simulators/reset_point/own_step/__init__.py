"""Verifying a profile against a ``step`` that the task's author wrote.

``watch.py`` sees what such a step does after its reset, and ``checks.py`` refuses what the profile
leaves out. ``looks.py`` and ``results.py`` give its final observation and its other results.
"""
