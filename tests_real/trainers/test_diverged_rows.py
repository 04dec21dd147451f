"""Rows that blow up in their last step, on real Isaac Lab: every trainer learns on, unharmed."""

import pytest
import stable_baselines3 as sb3
import torch
from isaaclab_rl.torchrl import train_ppo
from isaaclab_tasks.utils import load_cfg_from_registry
from stable_baselines3.common.vec_env import VecNormalize

from gymvec_compat import trainers, wrap, wrappers
from tests.trainers.counters import STEPS, TASK, bare, counter_truth
from tests_real.trainers import probes
from tests_real.trainers.witness import NUM_ENVS, Diverging, witnessed_cartpole

BOUNDS = {"action_bounds": (-1, 1)}


def sb3_ppo(env):
    normalized = VecNormalize(trainers.to_sb3(env, **BOUNDS))
    model = sb3.PPO("MlpPolicy", normalized, n_steps=STEPS, n_epochs=1, device="cpu")
    return model.learn(2 * STEPS * NUM_ENVS).policy


def sb3_sac(env):
    model = sb3.SAC("MlpPolicy", trainers.to_sb3(env, **BOUNDS), buffer_size=999, device="cpu")
    return model.learn(STEPS * NUM_ENVS).policy


def skrl_ppo(env):
    runner = probes.SkrlRunner(trainers.to_skrl(env), probes.skrl_config(rollouts=STEPS // 2))
    runner.run()
    agent = runner.agent
    return torch.nn.ModuleList([agent.policy, agent.value, agent._observation_preprocessor])


def torchrl_ppo(env):
    cfg = load_cfg_from_registry("Isaac-Cartpole", "torchrl_cfg_entry_point")
    cfg.device, cfg.max_iterations = "cpu", 2
    return train_ppo(trainers.to_torchrl(env, **BOUNDS), cfg, "run")


def rsl_rl_ppo(env):
    cfg = probes.rsl_rl_config()
    cfg["algorithm"]["learning_rate"], cfg["critic"]["obs_normalization"] = 1e-3, True
    runner = probes.OnPolicyRunner(trainers.to_rsl_rl(env), cfg)
    runner.learn(2)
    return torch.nn.ModuleList([runner.alg.actor, runner.alg.critic])


def rl_games_ppo(env):
    trainers.to_rl_games(env, **BOUNDS).register()
    agent = probes.rl_games_rollout(probes.rl_games_config(NUM_ENVS))
    for _ in range(2):
        agent.curr_frames = agent.batch_size_envs
        agent.train_epoch()
    return agent.model


def rl_games_sac(env):
    agent = probes.rl_games_sac_agent(trainers.to_rl_games(env, **BOUNDS), normalize_input=True)
    agent.play_steps()
    return agent.model


def test_the_bare_env_hides_what_final_obs_shows():
    with witnessed_cartpole(Diverging) as (env, _):
        envs = wrap(env, obs_group="policy")
        envs.reset()
        steps = [envs.step(torch.zeros(NUM_ENVS, 1)) for _ in range(4)]
    assert all(obs.abs().max() < 100 for obs, *_ in steps)
    assert steps[-1][4]["final_obs"][0].isnan().all()


@pytest.mark.parametrize(
    "train", [sb3_ppo, sb3_sac, skrl_ppo, torchrl_ppo, rsl_rl_ppo, rl_games_ppo, rl_games_sac]
)
def test_weights_and_statistics_stay_in_range(train):
    with witnessed_cartpole(Diverging) as (env, _):
        model = train(env)
    tensors = [each for each in model.state_dict().values() if isinstance(each, torch.Tensor)]
    assert max(float(each.abs().max()) for each in tensors) < 1e5
    assert all(each.isfinite().all() for each in tensors)


@pytest.mark.parametrize("trainer", probes.PROBES)
def test_only_the_diverged_rows_lose_their_bootstrap(trainer):
    adapter, probe = probes.PROBES[trainer]
    with witnessed_cartpole(Diverging) as (env, truth):
        seen, truth = probe(adapter(env, **BOUNDS)), truth()
        diverged = truth.timed_out & (torch.arange(NUM_ENVS) < NUM_ENVS // 2)
        truth.terminal, truth.timed_out = truth.terminal | diverged, truth.timed_out ^ diverged
        assert diverged.any()
        assert probes.verdict(seen, truth) == probes.exact(truth)


def showing(value):
    """Counters that show ``value`` from 3 on. Row 3 does so before its time-out at 4."""

    def far(obs):
        return {key: each.masked_fill(each >= 3, value) for key, each in obs.items()}

    return wrappers.TransformObservation(wrap(bare()), far)


@pytest.mark.parametrize("value", [1e20, torch.inf])
@pytest.mark.parametrize("name", ["sb3", "skrl", "torchrl", "rsl_rl", "rl_games"])
def test_what_running_rows_show_is_valid_in_a_final_observation(name, value):
    env, actions = getattr(trainers, f"to_{name}")(showing(value)), torch.zeros(6, 1)
    if name == "torchrl":
        last = env.rollout(4, break_when_any_done=False)["next"][3, -1]
        final, is_time_out = last["policy"], last["truncated"] > last["terminated"]
    else:
        env.reset()
        *_, flags, info = [env.step(actions) for _ in range(4)][-1]
    if name == "sb3":
        final, is_time_out = info[3]["terminal_observation"], info[3]["TimeLimit.truncated"]
    elif name == "skrl":
        final, is_time_out = info["final_next_observations"][3], flags[3]
    elif name == "rsl_rl":
        final, is_time_out = info["time_outs_obs"]["policy"][3], info["time_outs"][3]
    elif name == "rl_games":
        final, is_time_out = info["final_observation"]["obs"][3], info["time_outs"][3]
    assert is_time_out
    assert final.tolist() == pytest.approx([value] * 2)


def test_a_large_value_is_bootstrapped():
    def scale(obs):
        return {key: 1e20 * each for key, each in obs.items()}

    env = trainers.to_rsl_rl(wrappers.TransformObservation(wrap(bare()), scale))
    algorithm = probes.OnPolicyRunner(env, probes.rsl_rl_config()).alg
    algorithm.critic.forward = lambda obs: obs["critic"][:, :1]
    for _ in range(STEPS):
        algorithm.process_env_step(*env.step(algorithm.act(env.get_observations())))
    truth = counter_truth()
    bonus = probes.DISCOUNT * 1e20 * truth.final[..., 0] * truth.timed_out
    torch.testing.assert_close(algorithm.storage.rewards[..., 0], 1 + bonus)


def test_a_first_infinity_is_valid_where_it_is_clipped():
    env = trainers.to_rl_games(showing(torch.inf), clip_observations=5.0, max_episode_steps=3)
    env.reset()
    info = [env.step(torch.zeros(len(TASK.lengths), 1)) for _ in range(3)][-1][3]
    assert info["time_outs"][2:].all()
    assert info["final_obs"]["obs"][2:].eq(5).all()
