"""On real Isaac Lab."""

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO

import gymvec_compat
from gymvec_compat import Report, Scenario, SingleEnv, evaluate
from gymvec_compat.cli import main
from gymvec_compat.trainers import to_sb3
from gymvec_compat.wrappers import RecordEpisodes
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP

DIRECT, MANAGED = "Isaac-Cartpole-Direct", "Isaac-Cartpole"
STEPS = 8


def config(task, num_envs):
    from isaaclab_tasks.utils import parse_env_cfg

    cfg = parse_env_cfg(task, device="cpu", num_envs=num_envs)
    cfg.episode_length_s = (STEPS - 0.5) * cfg.sim.dt * cfg.decimation
    return cfg


def make(task, num_envs, **options):
    gymvec_compat.register(task)
    return gym.make_vec(task, num_envs, cfg=config(task, num_envs), **options)


def steer(obs):
    return obs["policy"][:, :1] - 0.5 * obs["policy"][:, 1:2]


@pytest.mark.parametrize("task", [DIRECT, MANAGED])
def test_seeded_scenarios_give_the_same_episodes_at_1_env_and_at_64(task):
    def returns(num_envs, mode):
        with make(task, num_envs, autoreset_mode=mode) as envs:
            report = evaluate(envs, steer, scenarios=[Scenario("a", 3)], replicas=4)
        return [each.total_reward for each in report.episodes]

    alone = returns(1, SAME_STEP)
    assert np.diff(sorted(alone)).min() > 1e-4
    # Rows stand at other places in the world, which changes the rounding.
    assert returns(64, NEXT_STEP) == pytest.approx(alone, abs=1e-5)
    assert returns(3, DISABLED) == pytest.approx(alone, abs=1e-5)


def test_a_bare_envs_first_episodes_start_like_later_ones():
    gymvec_compat.register(DIRECT)
    env = gym.make(DIRECT, cfg=config(DIRECT, 4))
    try:
        first, again = (evaluate(env, steer, 8, seed=0) for _ in range(2))
    finally:
        env.close()
    assert first == again


def test_the_policy_sees_the_state_that_a_hook_sets():
    def tilt(envs, rows):
        robot = envs.native.cartpole
        position = torch.tensor([[0.5, 0.25]]).repeat(len(rows), 1)
        robot.write_joint_position_to_sim_index(position=position, env_ids=rows)

    seen = []
    with make(DIRECT, 2) as envs:
        scenarios = [Scenario("plain"), Scenario("tilted", setup=tilt)]
        evaluate(envs, lambda obs: seen.append(obs) or steer(obs), scenarios=scenarios, max_steps=1)
    plain, tilted = seen[0]["policy"].tolist()
    assert {0.5, 0.25} <= set(tilted) - set(plain)


def test_an_sb3_model_is_recorded_and_its_actions_replay():
    with make(DIRECT, 4, action_bounds=(-1.0, 1.0)) as envs:
        model = PPO("MlpPolicy", to_sb3(envs), n_steps=4, batch_size=16, device="cpu").learn(16)
        recorder = RecordEpisodes(envs, "isaac/ppo-v0")
        report = evaluate(recorder, model, scenarios=[Scenario("a", 20)], replicas=5)
    dataset = minari.load_dataset("isaac/ppo-v0")
    seeds = [about["seed"] for about in dataset.storage.get_episode_metadata(range(len(dataset)))]
    assert sorted(seeds) == [20, 21, 22, 23, 24]

    # With a longer time limit, the bare env shows the final observation itself.
    cfg = config(DIRECT, 1)
    cfg.episode_length_s *= 2
    bare = gym.make(DIRECT, cfg=cfg)
    try:
        bare.reset()
        for seed, episode in zip(seeds, dataset, strict=True):
            replay = [bare.reset(seed=seed)[0]["policy"].clone()]
            for action in torch.tensor(episode.actions):
                replay.append(bare.step(action[None])[0]["policy"].clone())
            np.testing.assert_allclose(episode.observations["policy"], torch.cat(replay), atol=1e-5)
            assert episode.rewards.sum() == pytest.approx(report.episodes[seed - 20].total_reward)
    finally:
        bare.close()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_row_passes_gymnasiums_checker():
    with make(DIRECT, 2) as envs:
        check_env(SingleEnv(envs, 1))


def with_curriculum():
    """From its 12th step on, staying alive pays a hundred times as much."""
    import isaaclab_tasks  # noqa: F401
    from isaaclab.envs import mdp
    from isaaclab.managers import CurriculumTermCfg

    cfg, raised = config(MANAGED, 2), {"term_name": "alive", "weight": 100.0, "num_steps": 12}
    cfg.curriculum = {"alive": CurriculumTermCfg(func=mdp.modify_reward_weight, params=raised)}
    return cfg


def test_one_policy_does_not_move_the_curriculum_for_the_next(task_id, tmp_path):
    gym.register(
        task_id, "isaaclab.envs:ManagerBasedRLEnv", kwargs={"env_cfg_entry_point": with_curriculum}
    )
    with gymvec_compat.make_vec(task_id, 2, seed=0) as envs:
        report = evaluate(envs, dict.fromkeys("abc", steer), 2, seed=0)
        returns = [each.total_reward for each in report.episodes]
        assert returns == pytest.approx(returns[:2] * 3, abs=1e-5)
        # Afterwards the curriculum goes on.
        assert evaluate(envs, steer, 2, seed=0).summary().total_reward.mean > 10

    # The command holds it for a lone policy too, whose return is then that which it has in company.
    line = f"evaluate {task_id} --policy {__name__}:steer --episodes 6 --num-envs 2 --seed 0 --out"
    assert main([*line.split(), str(out := tmp_path / "report.json")]) == 0
    assert max(each.total_reward for each in Report.load(out).episodes) < 1
