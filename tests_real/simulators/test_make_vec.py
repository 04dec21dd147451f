"""Each simulator's registry, through ``register`` and stock ``make_vec``."""

import functools
import pickle

import gymnasium as gym
import pytest
import torch
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from gymvec_compat import UnsupportedError, register
from gymvec_compat.simulators.unilab_tasks import task_config
from tests.helpers import NEXT_STEP, as_numpy, assert_same, step_through
from tests_real.simulators.conftest import task_on
from tests_real.simulators.tasks import LIMIT, ROWS

NAMES = ("mjlab", "unilab", "maniskill", "embodichain")


def make_vec(name, **keywords):
    task = task_on(name)
    register(task.TASK_ID)
    if name == "embodichain":
        keywords.setdefault("cfg", task.config())
    return gym.make_vec(task.TASK_ID, **keywords)


@pytest.mark.filterwarnings("ignore:.*cannot be imported")
def test_register_finds_stock_tasks_and_the_users():
    own = {task_on(name).TASK_ID for name in NAMES}
    stock = {"Mjlab-Velocity-Flat-Unitree-Go1", "Go2JoystickFlat", "PickCube-v1"}
    assert own | stock <= set(register())
    assert "CartPole-v1" not in register()


@pytest.mark.parametrize("name", NAMES)
def test_make_vec_takes_the_same_keywords_everywhere(name):
    rows = 1 if name == "maniskill" else 3
    make = functools.partial(make_vec, name, num_envs=rows, device="cpu", max_episode_steps=2)
    envs = make(seed=1, autoreset_mode="next-step", wrappers=[RecordEpisodeStatistics])
    assert (envs.num_envs, envs.metadata["autoreset_mode"]) == (rows, NEXT_STEP)
    first = envs.reset()[0]
    envs.reset()  # UniLab's first reset staggers the episodes.
    results = step_through(envs, torch.zeros(rows, 1), 2)
    assert_same(results[-1][4]["episode"]["l"], torch.full((rows,), 2))
    envs.close()
    again = gym.make_vec(envs.spec)
    assert_same(again.reset()[0], first)
    again.close()
    with pytest.raises(TypeError, match="Did you mean 'autoreset_mode'"):
        make(auto_reset_mode="NextStep")


@pytest.mark.parametrize("name", ["mjlab", "unilab", "embodichain"])
def test_a_config_is_used_and_left_unchanged(name):
    cfg = task_on(name).config()
    envs = make_vec(name, cfg=cfg, seed=5, **({"num_envs": ROWS} if name == "unilab" else {}))
    assert (envs.num_envs, envs.max_episode_length) == (ROWS, LIMIT)
    assert (envs.cfg.seed, cfg.seed) == (5, None)
    envs.close()


def test_maniskill_keeps_its_limit_and_its_own_make():
    envs = make_vec("maniskill")
    assert envs.max_episode_length == LIMIT
    assert make_vec("maniskill", max_episode_steps=50).max_episode_length == 50
    spec = gym.spec(task_on("maniskill").TASK_ID)
    assert gym.make_vec(pickle.loads(pickle.dumps(spec))).max_episode_length == LIMIT
    assert type(gym.make(spec.id)).__name__ == "TimeLimitWrapper"


def test_unilabs_stock_settings_are_composed():
    """Building the task would download its meshes."""
    register("Go2JoystickFlat")
    cfg = task_config("Go2JoystickFlat", "mujoco", None, {"max_episode_seconds": 3.0})
    cfg.validate()
    assert (cfg.max_episode_seconds, list(cfg.commands)) == (3.0, ["twist"])
    assert "tracking_lin_vel" in cfg.rewards


@pytest.mark.parametrize(
    ("name", "keywords", "error", "words"),
    [
        ("mjlab", {"terrain": "flat"}, TypeError, r"would ignore the keywords \['terrain'\]"),
        ("mjlab", {"overrides": ["a=b"]}, ValueError, "Isaac Lab's"),
        ("unilab", {"sim_backend": "MuJoCo"}, ValueError, r"one of \['mujoco'\]"),
        ("maniskill", {"num_envs": 2, "device": "cpu"}, UnsupportedError, "one env on a CPU"),
        ("embodichain", {"cfg": None}, UnsupportedError, "as cfg="),
        # The failed env is closed, which must not end the process either.
        ("embodichain", {"obs_group": "none"}, ValueError, "not a group"),
    ],
)
def test_bad_keywords_are_named(name, keywords, error, words):
    with pytest.raises(error, match=words):
        make_vec(name, **keywords)


def test_mjlabs_stock_task_is_bit_identical_to_its_own_autoreset():
    task, runs = task_on("mjlab"), []
    for is_converted in (True, False):
        cfg = task.load_env_cfg(task.TASK_ID)
        cfg.scene.num_envs, cfg.decimation = 3, 2
        env = make_vec("mjlab", cfg=cfg) if is_converted else task.ManagerBasedRlEnv(cfg, "cpu")
        env.reset(seed=2)
        env.episode_length_buf.copy_(env.max_episode_length - torch.tensor([1, 2, 9]))
        runs.append([as_numpy(env.step(torch.ones(3, 1))[:4]) for _ in range(3)])
    assert_same(*runs)
    assert sum(truncated.sum() for *_, truncated in runs[0]) == 2
