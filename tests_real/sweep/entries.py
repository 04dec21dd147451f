"""One id's entry in the data."""

import os
import re
import sys
import traceback
from contextlib import contextmanager

from tests_real.sweep import expectations, oracle
from tests_real.sweep.forks import Failed, forked
from tests_real.sweep.judge import difference, judge
from tests_real.sweep.table import SOUND

_PATH = re.compile(r"""(?:\w+://|(?<![^\s'"(=])/(?!World/))[^\s'"]*/([^\s'"/]+)""")


def measure(simulator, task_id, log, timeout):
    """``log`` is a file for what the task prints, and for tracebacks."""
    log.write_text("")
    entry = {"simulator": simulator.NAME}
    progress = log.with_suffix(".built")
    progress.unlink(missing_ok=True)
    try:
        entry |= forked(_describe, simulator, task_id, log, timeout=timeout)
        entry["modes"] = forked(_run, simulator, task_id, log, progress, timeout=timeout)
    except Failed as failure:
        # Once the bare env has run, a failure may be the package's, and must not pass for less.
        entry["crashed" if progress.exists() else "cannot_run"] = str(failure)
    progress.unlink(missing_ok=True)
    return _scrubbed(entry)


def _describe(simulator, task_id, log):
    with output_to(log):
        cfg, changes = simulator.config(task_id)
        return {
            "changes": changes,
            "traits": expectations.traits(simulator.env_class(task_id), cfg),
        }


def _run(simulator, task_id, log, progress):
    os.chdir(log.parent)  # Some tasks save meshes or camera frames where they run.
    with output_to(log):
        env = simulator.build(task_id, simulator.config(task_id)[0])
        limit = oracle.measure_time_limit(env)
        progress.touch()
        modes = judge(env, limit)
        if any(each["verdict"] not in SOUND for each in modes.values()):
            progress.unlink()
            one, other = (forked(oracle.run_same_step, env, limit) for _ in range(2))
            if difference(one, other):
                raise Failed("", "two runs of the bare env from one seed differ")
        return modes


@contextmanager
def output_to(path):
    """Compiled libraries write to the file descriptors, past ``sys.stdout``."""
    saved = {number: os.dup(number) for number in (1, 2)}
    with path.open("a") as file:
        for number in saved:
            os.dup2(file.fileno(), number)
    try:
        yield
    except BaseException:
        traceback.print_exc()
        raise
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for number, copy in saved.items():
            os.dup2(copy, number)
            os.close(copy)


def _scrubbed(value):
    """Messages on one line, with only the last part of each path or address."""
    if isinstance(value, dict):
        return {key: _scrubbed(each) for key, each in value.items()}
    if isinstance(value, str):
        return _PATH.sub(r"\1", " ".join(value.split()))[:400]
    return value
