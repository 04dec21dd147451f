import gc
import importlib

import pytest

from gymvec_compat import wrap

TASKS = (
    "mjlab",
    "unilab",
    "unilab_plain",
    "maniskill",
    "maniskill_mock",
    "embodichain",
    "embodichain_managers",
)


def task_on(name):
    module = importlib.import_module(f"tests_real.simulators.tasks.on_{name}")
    # ManiSkill collects garbage for each env, which is slow with four simulators imported.
    gc.freeze()
    return module


@pytest.fixture(params=TASKS, scope="module")
def task(request):
    return task_on(request.param)


@pytest.fixture
def convert():
    """``wrap``, with each env closed after the test."""
    made = []
    yield lambda env, **options: made.append(wrap(env, **options)) or made[-1]
    for envs in made:
        envs.close()
