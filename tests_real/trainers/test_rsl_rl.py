import gymnasium as gym
import pytest
import torch
from gymnasium import spaces
from rsl_rl.algorithms import PPO
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.trainers import to_rsl_rl
from gymvec_compat.trainers.rsl_rl import FinalObsPPO, use_final_obs
from tests.trainers.counters import STEPS, TASK, bare, counter_truth
from tests_real.trainers import probes

ROWS = len(TASK.lengths)
TRUTH = counter_truth()


class Delegating(PPO):
    def process_env_step(self, obs, rewards, dones, extras):
        self.time_outs = getattr(self, "time_outs", 0) + int(extras["time_outs"].sum())
        return super().process_env_step(obs, rewards, dones, extras=extras)


def store_as_a_fork_does(self, obs, rewards, dones, infos):
    bonus = self.gamma * self.transition.values[:, 0] * infos["time_outs"]
    self.transition.rewards, self.transition.dones = rewards + bonus, dones
    self.storage.add_transition(self.transition)
    self.transition.clear()


def stored_rewards(prepare):
    """Where the value of an observation is its count."""
    runner = OnPolicyRunner(to_rsl_rl(bare()), probes.rsl_rl_config())
    runner.alg.critic.forward = lambda obs, **_: obs["critic"][:, :1]
    prepare(runner)
    runner.learn(1)
    return runner.alg.storage.rewards[..., 0], runner.alg


@pytest.mark.parametrize("is_told", [False, True])
@pytest.mark.parametrize("kind", ["stock", "FinalObsPPO", "delegating", "rewritten"])
def test_every_ppo_bootstraps_once(kind, is_told):
    def prepare(runner):
        runner.alg.__class__ = {
            "stock": PPO,
            "FinalObsPPO": FinalObsPPO,
            "delegating": Delegating,
            "rewritten": type("Late", (PPO,), {"process_env_step": store_as_a_fork_does}),
        }[kind]
        if is_told:
            assert use_final_obs(runner) is runner

    rewards, algorithm = stored_rewards(prepare)
    torch.testing.assert_close(rewards, 1 + probes.DISCOUNT * TRUTH.final[..., 0] * TRUTH.timed_out)
    if kind == "delegating":
        assert algorithm.time_outs == TRUTH.timed_out.sum()


@pytest.mark.parametrize("normalizes_in_steps", [False, True])
def test_one_pass_over_a_rollout_gives_the_values_of_each_step(normalizes_in_steps, monkeypatch):
    """A subclass may read rewards at any time, so its time-outs are valued as they come."""
    if normalizes_in_steps:
        hooked = PPO.process_env_step

        def older(self, obs, *step, **named):
            self.critic.update_normalization(obs)
            hooked.__wrapped__(self, obs, *step, **named)

        def hooked_older(*args, **kwargs):
            return hooked.gymvec_compat_hook(older, *args, **kwargs)

        monkeypatch.setattr(PPO, "process_env_step", hooked_older)

    def rewards_and_passes(kind):
        torch.manual_seed(0)
        cfg, passes = probes.rsl_rl_config(), []
        cfg["critic"] = cfg["critic"] | {"obs_normalization": True}
        runner = OnPolicyRunner(to_rsl_rl(bare()), cfg)
        runner.alg.__class__ = kind
        runner.alg.critic.register_forward_hook(lambda *_: passes.append(1))
        runner.learn(2)
        return runner.alg.storage.rewards, len(passes)

    (rewards, passes), (expected, each_step) = map(rewards_and_passes, (PPO, Delegating))
    torch.testing.assert_close(rewards, expected)
    assert (rewards != 1).any()
    assert (passes < each_step) is not normalizes_in_steps


def test_another_algorithm_must_read_the_final_observation():
    def unrelated(process_env_step):
        methods = {name: each for name, each in vars(PPO).items() if not name.startswith("__")}
        kind = type("Fork", (), methods | {"process_env_step": process_env_step})

        def prepare(runner):
            state, runner.alg = vars(runner.alg), kind()
            vars(runner.alg).update(state)

        return prepare

    def mended(self, obs, rewards, dones, extras):
        bonus = self.gamma * self.critic(extras["time_outs_obs"])[:, 0] * extras["time_outs"]
        store_as_a_fork_does(self, obs, rewards + bonus, dones, {"time_outs": 0})

    with pytest.raises(UnsupportedError, match=r"Fork.process_env_step.*time_outs_obs"):
        stored_rewards(unrelated(store_as_a_fork_does))
    rewards, _ = stored_rewards(unrelated(mended))
    torch.testing.assert_close(rewards, 1 + probes.DISCOUNT * TRUTH.final[..., 0] * TRUTH.timed_out)


def test_off_policy_learners_find_the_next_observation_in_every_step():
    env = to_rsl_rl(bare())
    for final in TRUTH.final:
        assert env.step(torch.zeros(ROWS, 1))[3]["time_outs_obs"]["policy"].equal(final)


@pytest.mark.parametrize("rnn_type", ["lstm", "gru"])
def test_a_recurrent_critic_values_the_final_observation_after_its_own_episode(rnn_type):
    cfg = probes.rsl_rl_config()
    for model in ("actor", "critic"):
        cfg[model].update(class_name="RNNModel", rnn_type=rnn_type, rnn_hidden_dim=8)
    runner = OnPolicyRunner(to_rsl_rl(bare()), cfg)
    runner.learn(1)
    critic, storage = runner.alg.critic, runner.alg.storage

    # Every episode shows 0, 1, 2 and so on, so one long episode gives the value of each count.
    critic.reset()
    with torch.no_grad():
        each = (TensorDict(critic=torch.full((1, 3), float(n)), batch_size=1) for n in range(8))
        values = torch.cat([critic(obs) for obs in each])[:, 0]
    bonus = probes.DISCOUNT * values[TRUTH.final[..., 0].long()] * TRUTH.timed_out
    torch.testing.assert_close(storage.rewards[..., 0], 1 + bonus)
    torch.testing.assert_close(storage.values[..., 0], values[TRUTH.previous[..., 0].long()])


def test_nan_in_the_last_observation_of_a_terminated_row_does_no_harm():
    envs = wrappers.TransformObservation(
        wrap(bare(lengths=(2, 4), endings=("truncated", "terminated"))),
        lambda obs: {key: each.where(each < 4, torch.nan) for key, each in obs.items()},
    )
    rewards = probes.rsl_rl_ppo(to_rsl_rl(envs)).rewards
    assert rewards[:, 1].tolist() == [1] * STEPS


def test_the_runner_staggers_the_tasks_episodes_through_wrappers():
    native = bare(lengths=(1000,) * ROWS)
    native.max_episode_length = 900
    env = to_rsl_rl(wrappers.RecordEpisodeStatistics(wrap(native, autoreset_mode="NextStep")))
    assert isinstance(env, VecEnv)
    assert env.unwrapped is native
    OnPolicyRunner(env, probes.rsl_rl_config()).learn(1, init_at_random_ep_len=True)
    assert len(native.episode_length_buf.unique()) > 1
    assert env.get_observations()["policy"].eq(STEPS).all()


def test_an_env_without_groups_or_counters():
    runner = OnPolicyRunner(
        to_rsl_rl(gym.make_vec("Pendulum-v1", 2, "sync")), probes.rsl_rl_config()
    )
    with pytest.raises(AttributeError, match="init_at_random_ep_len=False"):
        runner.learn(1, init_at_random_ep_len=True)
    runner.learn(1)
    assert runner.alg.storage.observations["policy"].shape == (STEPS, 2, 3)


def test_the_tasks_log_reaches_the_logger_beside_episode_statistics():
    env = to_rsl_rl(wrappers.RecordEpisodeStatistics(wrap(bare())))
    logger = OnPolicyRunner(env, probes.rsl_rl_config(), log_dir="logs").logger
    logger.init_logging_writer()
    for _ in range(3):
        logger.process_env_step(*env.step(torch.zeros(ROWS, 1))[1:])
    logger.writer.close()
    assert [each["episode_return"] for each in logger.ep_extras if each] == [2, 3]


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_flat_actions_are_given_the_shape_of_the_space(shape):
    env = to_rsl_rl(bare(action_space=spaces.Box(-1, 1, shape), uses_actions=True))
    assert env.step(torch.ones(ROWS, env.num_actions))[1].eq(7 if shape else 2).all()


def test_what_cannot_be_made_exact_is_refused():
    with pytest.raises(UnsupportedError, match="needs actions in a Box"):
        to_rsl_rl(bare(action_space=spaces.Discrete(2)))
    env = to_rsl_rl(bare())
    step = env.step
    env.step = lambda actions: (
        *(result := step(actions))[:3],
        {"time_outs": result[3]["time_outs"]},
    )
    with pytest.raises(UnsupportedError, match="to_rsl_rl instead"):
        use_final_obs(OnPolicyRunner(env, probes.rsl_rl_config())).learn(1)
    env.step = lambda actions: (2 * (result := step(actions))[0], *result[1:])
    with pytest.raises(UnsupportedError, match=r"to_rsl_rl\(env, wrappers="):
        probes.rsl_rl_ppo(env)
