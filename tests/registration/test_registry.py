"""``register`` and stock ``make_vec``."""

import copy
import functools
import pickle
import subprocess
import sys
import types

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from gymvec_compat import UnsupportedError, make_vec, register
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from tests.helpers import NEXT_STEP, assert_same


class Tagged(VectorWrapper):
    def __init__(self, env, tag="inner"):
        super().__init__(env)
        self.tags = [*getattr(env, "tags", []), tag]


@pytest.fixture(autouse=True)
def _registered():
    register(CARTPOLE_ID)


def test_wrappers_are_applied_in_order():
    wrappers = [Tagged, functools.partial(Tagged, tag="outer")]
    envs = gym.make_vec(CARTPOLE_ID, num_envs=5, wrappers=wrappers, autoreset_mode="next_step")
    assert envs.tags == ["inner", "outer"]
    assert (envs.num_envs, envs.unwrapped.autoreset_mode) == (5, NEXT_STEP)
    assert not hasattr(gym.make_vec(CARTPOLE_ID), "tags")


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_spec_makes_the_env_again(clone):
    first = gym.make_vec(
        CARTPOLE_ID, num_envs=5, wrappers=[Tagged], array_type="numpy", max_episode_length=7
    )
    again = gym.make_vec(gym.make_vec(clone(first.spec)).spec)
    assert (again.num_envs, again.tags, again.unwrapped.max_episode_length) == (5, ["inner"], 7)
    assert_same(again.reset(seed=3)[0], first.reset(seed=3)[0])
    more = gym.make_vec(first.spec, wrappers=[functools.partial(Tagged, tag="outer")])
    assert more.tags == ["inner", "outer"]
    assert first.spec.kwargs["wrappers"] == [Tagged]


def test_specs_print_and_survive_json():
    spec = gym.make_vec(CARTPOLE_ID, num_envs=2, autoreset_mode="Disabled").spec
    assert CARTPOLE_ID in spec.pprint(disable_print=True)
    assert "'num_envs': 2" in repr(spec)
    assert gym.make_vec(EnvSpec.from_json(spec.to_json())).num_envs == 2


def test_gym_make_and_sync_mode_are_as_before(task_id):
    assert type(gym.make(CARTPOLE_ID, num_envs=2).unwrapped) is CartpoleEnv
    gym.register(task_id, "gymnasium.envs.classic_control:CartPoleEnv")
    register(task_id)
    envs = gym.make_vec(task_id, 2, vectorization_mode="sync", wrappers=[gym.wrappers.Autoreset])
    assert type(envs) is SyncVectorEnv
    assert type(envs.envs[0]) is gym.wrappers.Autoreset
    with pytest.raises(UnsupportedError, match="vectorization_mode='sync'"):
        gym.make_vec(task_id, 2)


def test_an_existing_vector_entry_point_still_makes_the_source(task_id):
    source = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
    gym.register(task_id, vector_entry_point=source)
    assert task_id not in register()
    assert register(task_id) == register(task_id) == [task_id]
    envs = gym.make_vec(task_id, 4, autoreset_mode="NextStep")
    assert type(envs.native).__name__ == "CartPoleVectorEnv"
    assert envs.reset(seed=0)[0].shape == torch.Size([4, 4])


def test_a_users_isaac_lab_task_is_found_on_a_later_call(task_id):
    assert task_id not in register()
    gym.register(task_id, "my_tasks:Env", kwargs={"env_cfg_entry_point": "my_tasks:Cfg"})
    assert {task_id, CARTPOLE_ID} <= set(register())
    assert gym.spec(task_id).vector_entry_point
    assert "CartPole-v1" not in register()


@pytest.fixture
def project(tmp_path, monkeypatch, task_id):
    """An installed project with two modules of tasks, of which the first is broken."""
    (about := tmp_path / "lab-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: lab")
    (about / "entry_points.txt").write_text("[isaaclab.tasks]\na = lab_broken\nb = lab_tasks")
    (tmp_path / "lab_broken.py").write_text("1 / 0")
    (tmp_path / "lab_tasks.py").write_text(
        f"import gymnasium\ngymnasium.register({task_id!r}, 'lab:Env', "
        "kwargs={'env_cfg_entry_point': 'lab:Cfg'})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("lab_tasks", None)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("is_named", [False, True])
def test_an_installed_projects_tasks_are_found(task_id, is_named):
    assert register(CARTPOLE_ID)
    assert task_id not in gym.registry
    with pytest.warns(UserWarning, match="lab_broken .*ZeroDivisionError"):
        assert task_id in register(*[task_id] * is_named)


def test_our_make_vec_registers_the_id(task_id):
    gym.register(task_id, CartpoleEnv)
    envs = make_vec(task_id, 3, wrappers=[Tagged], autoreset_mode="NextStep")
    assert (envs.num_envs, envs.tags, envs.unwrapped.autoreset_mode) == (3, ["inner"], NEXT_STEP)


def test_a_config_is_copied_and_decides_the_size_unless_one_is_given(task_id):
    class Env(SameStepCounterEnv):
        def __init__(self, cfg, render_mode=None, **kwargs):
            super().__init__(CounterTask((2,) * cfg.scene.num_envs))
            self.cfg, self.kwargs = cfg, kwargs

    gym.register(task_id, Env)
    register(task_id)
    cfg = types.SimpleNamespace(scene=types.SimpleNamespace(num_envs=6), seed=None)
    assert gym.make_vec(task_id, cfg=cfg).num_envs == 6
    envs = gym.make_vec(task_id, 2, cfg=cfg, seed=4, terrain="flat")
    assert (envs.num_envs, envs.cfg.seed, envs.native.kwargs) == (2, 4, {"terrain": "flat"})
    assert (cfg.scene.num_envs, cfg.seed) == (6, None)
    with pytest.raises(TypeError, match="Did you mean 'autoreset_mode'"):
        gym.make_vec(task_id, cfg=cfg, auto_reset_mode="NextStep")


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"num_envs": 0}, ValueError, "1 or more"),
        ({"num_envs": 2.0}, TypeError, "not an integer"),
        ({"device": "cuda:99"}, ValueError, "device='cpu'"),
        ({"seed": "1"}, TypeError, "not an integer"),
        ({"overrides": ["physics=x"]}, ValueError, "Isaac Lab's"),
        ({"wrappers": Tagged}, TypeError, "list of callables"),
        ({"autoreset_mode": "later"}, ValueError, "'NextStep'"),
    ],
)
def test_bad_keywords_are_refused_before_the_task_is_built(task_id, keywords, error, words):
    gym.register(task_id, lambda num_envs, device=None: pytest.fail("the task was built"))
    register(task_id)
    with pytest.raises(error, match=words):
        gym.make_vec(task_id, **keywords)


def test_a_task_that_cannot_be_converted_is_closed(task_id):
    env = SameStepCounterEnv()
    gym.register(task_id, lambda: env)
    register(task_id)
    with pytest.raises(TypeError, match="VectorEnv"):
        gym.make_vec(task_id, wrappers=[lambda envs: None])
    assert env.is_closed


def test_a_misspelt_id_is_named():
    with pytest.raises(gym.error.NameNotFound, match="Cartpole"):
        register("GymvecCompat/Cartpol-v0")
    with pytest.raises(TypeError, match="as a string"):
        register([CARTPOLE_ID])


def test_in_a_new_process_importing_changes_nothing_and_no_call_is_needed():
    """One test for all three, since a process takes seconds to import torch."""
    blob = pickle.dumps(gym.make_vec(CARTPOLE_ID, num_envs=3).spec)
    code = f"""
import pickle, sys, gymnasium as gym
before = dict(gym.registry), gym.make_vec
import gymvec_compat
assert (dict(gym.registry), gym.make_vec) == before
assert "gymvec_compat.trainers" in sys.modules
trainers = ("stable_baselines3", "skrl", "torchrl", "rsl_rl", "rl_games", "tensordict")
optional = ("isaaclab", "rich", "scipy", "hypothesis", *trainers)
assert not [name for name in sys.modules if name.startswith(optional)]

print(gym.make_vec(pickle.loads({blob!r})).num_envs)
del gym.registry["{CARTPOLE_ID}"]
print(gym.make_vec("gymvec_compat.auto:{CARTPOLE_ID}", num_envs=4).num_envs)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["3", "4"], done.stderr
