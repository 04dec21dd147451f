"""``gym.make_vec`` on the stock tasks, as a user calls it."""

import copy
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from isaaclab_tasks.core.cartpole.cartpole_direct_env_cfg import CartpoleEnvCfg
from isaaclab_tasks.utils import parse_env_cfg

import gymvec_compat
from gymvec_compat import UnsupportedError
from gymvec_compat.cli import demo, main
from gymvec_compat.simulators.isaaclab.config import task_config
from tests.helpers import DISABLED, MODES, assert_same, rows_of
from tests_real.isaaclab import replay
from tests_real.isaaclab.exactness import converted_run
from tests_real.isaaclab.features import CAMERA, DIRECT, MANAGER, Case, UserTask, warm_up

each_task = pytest.mark.parametrize("task", [DIRECT, MANAGER])


@pytest.fixture(autouse=True, scope="module")
def _registered():
    gymvec_compat.register()


def hard_pushes(env, step):
    """Drives rows 0 and 1 off the rail, each at its own pace, and leaves the others alone."""
    return torch.tensor([[3.0], [-1.5], [0.0], [0.0]]).repeat(env.num_envs // 4, 1)


def short_rail(cfg):
    if hasattr(cfg, "max_cart_pos"):
        cfg.max_cart_pos = 1.2
    else:
        cfg.terminations.cart_out_of_bounds.params["bounds"] = (-1.2, 1.2)


def test_every_stock_task_gets_an_entry_point():
    stock = [spec for spec in gym.registry.values() if spec.id.startswith("Isaac")]
    assert len(stock) == 142
    assert {spec.id for spec in stock} <= set(gymvec_compat.register())
    assert all(spec.vector_entry_point for spec in stock)


@each_task
def test_300_steps_are_bit_identical_to_the_bare_env(task):
    def actions(env, step):
        return 0.02 * replay.random_actions(env, step) + 0.5 * hard_pushes(env, step)

    with closing(gym.make(task, cfg=parse_env_cfg(task, device="cpu", num_envs=4))) as env:
        expected = replay.run_bare(env.unwrapped, 300, actions)
    with closing(gym.make_vec(task, num_envs=4)) as envs:
        results = replay.run_converted(envs, 300, actions)
    assert_same([result[:4] for result in results], expected)
    assert any(result[2].any() for result in results)
    assert any(result[3].any() for result in results)


@each_task
def test_final_observations_at_terminations_and_time_outs_are_the_oracles(task):
    warm_up(Case(task))
    with closing(Case(task, short_rail).bare(episode_steps=24)) as env:
        for mode in MODES:
            results = converted_run(env, mode, 26, actions=hard_pushes)
            ended = {t: r[2] | r[3] for t, r in enumerate(results) if (r[2] | r[3]).any()}
            expected = replay.forked(replay.run_oracle, env, mode, 26, hard_pushes, None, ended)
            for step, rows in ended.items():
                obs, *values, info, _ = results[step]
                assert_same(values, expected[step][1:4])
                assert_same(
                    rows_of(info.get("final_obs", obs), rows), rows_of(expected[step][4], rows)
                )
            assert sum(result[2].any() for result in results) >= 2
            assert sum(result[3].any() for result in results) >= 2


@pytest.mark.parametrize("mode", MODES)
def test_episode_statistics_at_1024_envs(mode):
    envs = gym.make_vec(
        DIRECT,
        num_envs=1024,
        wrappers=[gym.wrappers.vector.RecordEpisodeStatistics],
        autoreset_mode=mode,
        overrides=["env.episode_length_s=0.1", "env.max_cart_pos=1.0"],
    )
    with closing(envs):
        envs.reset(seed=0)
        rewards = [[] for _ in range(1024)]
        is_filler, lengths = np.zeros(1024, dtype=bool), set()
        for step in range(14):
            _, reward, terminated, truncated, info = envs.step(replay.random_actions(envs, step))
            ended = (terminated | truncated).numpy()
            for row in np.flatnonzero(~is_filler):
                rewards[row].append(reward[row].item())
            assert_same(info.get("_episode", ended & False), ended)
            for row in np.flatnonzero(ended):
                assert info["episode"]["l"][row] == len(rewards[row])
                assert info["episode"]["r"][row] == pytest.approx(sum(rewards[row]), abs=1e-6)
                lengths.add(len(rewards[row]))
                rewards[row] = []
            is_filler = ended & (mode.value == "NextStep")
            if mode is DISABLED:
                envs.reset(options={"reset_mask": ended})
    assert max(lengths) == 6
    assert len(lengths) > 2


def test_a_config_decides_and_is_left_alone_and_the_spec_makes_the_env_again():
    cfg = parse_env_cfg(MANAGER, num_envs=3)
    cfg.compute_final_obs = True
    before = copy.deepcopy(cfg.to_dict())
    options = {"array_type": "numpy", "obs_group": "policy", "action_bounds": (-1, 1)}
    wrappers = [gym.wrappers.RecordEpisodeStatistics]
    with closing(gym.make_vec(MANAGER, cfg=cfg, seed=5, wrappers=wrappers, **options)) as envs:
        obs, info = envs.reset()
        assert obs in envs.observation_space
        assert (envs.num_envs, str(envs.unwrapped.device), envs.unwrapped.cfg.seed) == (3, "cpu", 5)
        assert (envs.max_episode_length, envs.finite_horizon) == (300, False)
        assert "Episode_Reward/alive" in info["log"]
        envs.episode_length_buf = [0, 299, 0]
        info = envs.step(envs.action_space.sample())[4]
        assert [each is not None for each in info["final_obs"]] == [False, True, False]
        assert not {"log", "final_obs"} & envs.step(np.zeros(3))[4].keys()
        assert "final_obs" in envs.native.extras  # as in the bare env, for a task that reads it
        assert not {"_reset_idx"} & vars(envs.native).keys()
        with pytest.raises(UnsupportedError, match=r"close\(\)"):
            gym.make_vec(DIRECT)
    assert cfg.to_dict() == before
    with closing(gym.make_vec(envs.spec)) as again:
        assert repr(again) == repr(envs)
        assert_same(again.reset()[0], obs)


@pytest.mark.parametrize(("keywords", "expected"), [({}, 3), ({"num_envs": 2}, 2)])
def test_a_size_in_the_overrides_counts_unless_num_envs_is_given(keywords, expected):
    with closing(gym.make_vec(DIRECT, overrides=["env.scene.num_envs=3"], **keywords)) as envs:
        assert envs.num_envs == expected


def test_the_device_reaches_the_config():
    rest = {"num_envs": 2, "seed": None, "cfg": None, "overrides": None}
    assert task_config(DIRECT, device=torch.device("cuda:1"), **rest).sim.device == "cuda:1"


def test_with_no_size_given_anywhere_there_is_one_env():
    with closing(gym.make_vec(DIRECT)) as envs:
        assert envs.num_envs == 1


@pytest.mark.parametrize(
    ("entry_point", "is_isaac_task"),
    [
        (UserTask, True),
        ("tests_real.isaaclab.features:UserTask", True),
        ("isaaclab_tasks.not_imported_yet:Task", True),
        ("tests_real.isaaclab.features:Case", False),
        ("not_imported_yet:Task", False),
    ],
)
def test_a_task_without_a_config_is_known_by_its_entry_point(task_id, entry_point, is_isaac_task):
    gym.register(task_id, entry_point)
    assert (task_id in gymvec_compat.register()) == is_isaac_task


def test_a_task_that_the_user_registers(task_id):
    entry = {"env_cfg_entry_point": gym.spec(DIRECT).kwargs["env_cfg_entry_point"]}
    gym.register(task_id, UserTask, kwargs=entry, max_episode_steps=2)
    assert task_id in gymvec_compat.register()
    with closing(gym.make_vec(task_id, num_envs=2, array_type="numpy")) as envs:
        assert envs.reset()[0] in envs.observation_space
        assert list(envs.single_observation_space) == ["policy", "critic"]
        envs.step([0.5, -0.5])
        *_, truncated, info = envs.step([0.5, -0.5])
    assert truncated.tolist() == [True, True]
    final_rows = np.stack([obs["policy"][-3:] for obs in info["final_obs"]])
    assert_same(info["final_info"]["rolling"], final_rows)
    assert info["final_info"]["_rolling"].all()


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"overrides": ["physics=isaacsim_physx"]}, UnsupportedError, "launch_simulation"),
        ({"overrides": ["physics=physx"]}, UnsupportedError, "ovphysx.*launch_simulation"),
        ({"overrides": ["physics=nothing"]}, ValueError, "nothing"),
        ({"overrides": ["nothing=1"]}, ValueError, "could not apply"),
        ({"overrides": ["env.episode_lenght_s=1"]}, ValueError, "episode_length_s"),
        ({"overrides": "physics=newton_mjwarp"}, TypeError, "list of strings"),
        ({"overrides": ["physics=newton_mjwarp"], "cfg": object()}, ValueError, "beside cfg"),
        ({"overrides": [1]}, TypeError, "list of strings"),
        ({"cfg": CartpoleEnvCfg}, TypeError, "Pass an instance"),
        ({"cfg": {"num_envs": 2}}, TypeError, "parse_env_cfg"),
        ({"autoreset": "NextStep"}, TypeError, "Did you mean 'autoreset_mode'"),
        ({"obs_group": "critic"}, ValueError, "'policy'"),
        ({"device": "cuda:99"}, ValueError, "device='cpu'"),
    ],
)
def test_a_mistake_names_its_remedy_and_leaves_no_live_env(keywords, error, words):
    from isaaclab.sim import SimulationContext

    with pytest.raises(error, match=words):
        gym.make_vec(DIRECT, **keywords)
    assert SimulationContext.instance() is None


def test_a_task_whose_default_physics_needs_isaac_sim_is_refused():
    with pytest.raises(UnsupportedError, match="launch_simulation"):
        gym.make_vec("IsaacContrib-Factory-PegInsert-Direct")


def test_so_is_a_renderer_that_is_not_running():
    with pytest.raises(UnsupportedError, match=r"OVRTX.*launch_simulation"):
        gym.make_vec(CAMERA, overrides=["physics=newton_mjwarp", "renderer=ovrtx"])


def test_the_demo(capsys, monkeypatch):
    monkeypatch.setattr(demo, "_TIMED_SECONDS", 0.01)
    assert main(["demo", DIRECT, "--num-envs", "2", "--override", "physics=newton_mjwarp"]) == 0
    output = capsys.readouterr().out
    assert output.split()[:3] == [f"{DIRECT}:", "2", "envs"]
    assert output.count("truncated") == output.count("steps/s") == 3
