"""The manual's way to go on training after ``evaluate`` has used the same env."""

import pytest
from rsl_rl.runners import OnPolicyRunner
from stable_baselines3 import PPO

from gymvec_compat import evaluate, wrap, wrappers
from gymvec_compat.trainers import to_rl_games, to_rsl_rl, to_sb3, to_skrl, to_torchrl
from tests.trainers.counters import STEPS, bare
from tests_real.trainers import probes

pytestmark = pytest.mark.filterwarnings("error:evaluate")


def counters():
    """A row shows its age in steps, so a transition across the evaluation would be a jump."""
    task = bare(lengths=(90, 90, 90))
    task.max_episode_length = 90
    return wrap(task, wrappers=[wrappers.NormalizeReward], masked_resets=False)


def evaluate_briefly(envs):
    report = evaluate(envs, "random", 3, max_steps=9)
    assert [each.total_reward for each in report.episodes] == [9] * 3


def test_sb3():
    envs = counters()
    model = PPO(
        "MlpPolicy", to_sb3(envs), n_steps=STEPS, batch_size=STEPS, n_epochs=1, device="cpu"
    )
    model.learn(3 * STEPS)
    evaluate_briefly(envs)
    model.set_env(model.get_env())
    model.learn(3 * STEPS, reset_num_timesteps=False)
    # Training has put the buffer in the order of the rows.
    assert model.rollout_buffer.observations[:, -1].tolist() == [*range(STEPS)] * 3
    assert model.rollout_buffer.episode_starts[0].all()
    assert model.num_timesteps == 6 * STEPS


def test_rsl_rl():
    envs = counters()
    runner = OnPolicyRunner(to_rsl_rl(envs), probes.rsl_rl_config())
    envs.episode_length_buf = [0, 20, 40]
    runner.learn(1)
    evaluate_briefly(envs)
    runner.env.reset()
    runner.learn(1)
    ages = runner.alg.storage.observations["policy"][..., -1]
    assert ages.T.tolist() == [[*range(STEPS)]] * 3
    assert envs.episode_length_buf.tolist() == [2 * STEPS + each for each in (0, 20, 40)]


def test_skrl():
    envs = counters()
    runner = probes.SkrlRunner(to_skrl(envs), probes.skrl_config(rollouts=STEPS))
    runner.trainer.train()
    evaluate_briefly(envs)
    runner.trainer.train()
    ages = runner.agent.memory.get_tensor_by_name("observations")[..., -1]
    assert ages.T.tolist() == [[*range(STEPS)]] * 3


def test_torchrl():
    envs = counters()
    collector = probes.Collector(to_torchrl(envs), frames_per_batch=3 * STEPS)
    batches = iter(collector)
    next(batches)
    evaluate_briefly(envs)
    collector.reset()
    batch = next(batches)
    assert batch["policy"][..., -1].tolist() == [[*range(STEPS)]] * 3
    assert batch["next", "policy"].equal(batch["policy"] + 1)


def test_rl_games():
    envs = counters()
    to_rl_games(envs).register()
    agent = probes.rl_games_rollout(probes.rl_games_config(3))
    evaluate_briefly(envs)
    agent.obs = agent.env_reset()
    agent.play_steps()
    ages = agent.experience_buffer.tensor_dict["obses"][..., -1]
    assert ages.T.tolist() == [[*range(STEPS)]] * 3
