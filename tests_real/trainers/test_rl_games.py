import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from rl_games.common.algo_observer import IsaacAlgoObserver
from rl_games.common.ivecenv import IVecEnv
from rl_games.torch_runner import Runner

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.trainers import to_rl_games
from gymvec_compat.trainers.rl_games import use_final_obs
from tests.helpers import assert_same
from tests.trainers.counters import STEPS, TASK, bare, counter_truth
from tests_real.trainers import probes

ROWS = len(TASK.lengths)
TRUTH = counter_truth()
RNN = {"name": "lstm", "units": 8, "layers": 1}


def config_for(env):
    assert isinstance(env, IVecEnv)
    env.register()
    return probes.rl_games_config(env.num_envs)


def add_central_critic(cfg, **network):
    cfg["params"]["config"]["central_value_config"] = {
        "minibatch_size": STEPS * ROWS,
        "mini_epochs": 1,
        "learning_rate": 1e-3,
        "clip_value": True,
        "normalize_input": False,
        "network": {
            "name": "actor_critic",
            "central_value": True,
            "mlp": cfg["params"]["network"]["mlp"],
            **network,
        },
    }


def test_use_final_obs_adds_only_the_refusal_of_other_envs():
    cfg = config_for(env := to_rl_games(bare()))
    agent = probes.rl_games_rollout(cfg, use_final_obs(Runner()))
    assert probes.verdict(probes.read_rl_games(agent), TRUTH) == probes.exact(TRUTH)
    step = env.step
    env.step = lambda actions: (*(got := step(actions))[:3], {"time_outs": got[3]["time_outs"]})
    with pytest.raises(UnsupportedError, match="to_rl_games instead"):
        probes.rl_games_rollout(cfg, use_final_obs(Runner()))


def test_observations_that_are_changed_above_the_adapter_are_refused():
    cfg = config_for(env := to_rl_games(bare()))
    step = env.step
    env.step = lambda actions: ((got := step(actions))[0] | {"obs": 2 * got[0]["obs"]}, *got[1:])
    with pytest.raises(UnsupportedError, match=r"to_rl_games\(env, wrappers="):
        probes.rl_games_rollout(cfg)


def test_a_checkpoint_keeps_the_tasks_own_state():
    def agent_of(task):
        return probes.rl_games_rollout(config_for(to_rl_games(wrap(task, array_type="numpy"))))

    trained, resumed, restored = bare(), bare(), []
    trained.get_env_state, resumed.set_env_state = lambda: {"level": 7}, restored.append
    saved, stateless = (agent_of(each).get_full_state_weights() for each in (trained, bare()))
    for checkpoint in (saved, stateless):
        agent_of(resumed).set_full_state_weights(checkpoint)
    assert restored == [{"level": 7}]


def test_value_bootstrap_still_turns_the_bootstrap_off():
    cfg = config_for(to_rl_games(bare()))
    cfg["params"]["config"]["value_bootstrap"] = False
    seen = probes.read_rl_games(probes.rl_games_rollout(cfg))
    assert probes.verdict(seen, TRUTH) == ({"nothing": 12}, {"nothing": 12})


def test_a_central_critic_bootstraps_from_final_states():
    cfg = config_for(to_rl_games(bare()))
    add_central_critic(cfg)
    agent = probes.rl_games_rollout(cfg)
    assert_same(
        agent.experience_buffer.tensor_dict["states"], TRUTH.previous[..., :1].repeat(1, 1, 3)
    )
    seen = probes.read_rl_games(agent)
    assert seen.bootstraps_from(TRUTH.final, TRUTH)[TRUTH.timed_out].all()
    assert not seen.bootstraps_from(TRUTH.previous, TRUTH).any()


@pytest.mark.parametrize("critic", ["shared", "central", "recurrent central"])
def test_recurrent_agents(critic):
    cfg = config_for(to_rl_games(bare()))
    cfg["params"]["network"]["rnn"] = RNN
    if critic != "shared":
        add_central_critic(cfg, **({"rnn": RNN} if critic == "recurrent central" else {}))
    stored = probes.rl_games_rollout(cfg).experience_buffer.tensor_dict
    # Every episode shows 0, 1, 2 and so on, so the longest one has the value of each count.
    values = stored["values"][:7, TASK.lengths.index(7), 0]
    torch.testing.assert_close(stored["values"][..., 0], values[TRUTH.previous[..., 0].long()])
    bonus = probes.DISCOUNT * values[TRUTH.final[..., 0].long() * TRUTH.timed_out] * TRUTH.timed_out
    torch.testing.assert_close(stored["rewards"][..., 0], 0.1 + bonus)


@pytest.mark.parametrize(
    ("space", "kind"),
    [(spaces.Discrete(3), "discrete"), (spaces.MultiDiscrete([2, 3]), "multi_discrete")],
)
def test_discrete_actions(space, kind):
    cfg = config_for(to_rl_games(bare(action_space=space)))
    cfg["params"].update(algo={"name": "a2c_discrete"}, model={"name": f"{kind}_a2c"})
    cfg["params"]["network"]["space"] = {kind: {}}
    seen = probes.read_rl_games(probes.rl_games_rollout(cfg))
    assert probes.verdict(seen, TRUTH) == probes.exact(TRUTH)


def test_training_with_isaac_labs_observer_and_then_playing(tmp_path, capsys):
    native = bare()
    reset_rows = native._reset_idx

    def log_one_key_only_at_first(ids):
        reset_rows(ids)
        if native.count.max() == 2:
            native.extras["log"]["first"] = torch.tensor(1.0)

    native._reset_idx = log_one_key_only_at_first
    cfg = config_for(to_rl_games(native))
    cfg["params"]["config"].update(
        device_name="cpu", player={"games_num": 1, "deterministic": True}
    )
    runner = Runner(IsaacAlgoObserver())
    runner.load(cfg)
    runner.run({"train": True})
    (checkpoint,) = tmp_path.rglob("*.pth")
    capsys.readouterr()
    runner.run({"train": False, "play": True, "checkpoint": str(checkpoint)})
    assert "av reward: 2.0 av steps: 2.0" in capsys.readouterr().out


def test_clipping_covers_final_observations():
    env = to_rl_games(bare(), clip_observations=1.5)
    env.reset()
    for _ in range(2):
        obs, _, _, info = env.step(torch.zeros(ROWS, 1))
    assert obs["obs"][:2, 0].tolist() == [0, 1.5]
    assert info["final_obs"]["states"][:2, 0].tolist() == [1.5, 1.5]


def test_the_configs_seed_reaches_the_env():
    cfg = config_for(to_rl_games(gym.make_vec("Pendulum-v1", 2, "sync")))
    cfg["params"]["config"]["env_config"] = {}
    first = probes.rl_games_rollout(cfg).experience_buffer.tensor_dict["obses"][0]
    assert_same(first, gym.make_vec("Pendulum-v1", 2, "sync").reset(seed=cfg["params"]["seed"])[0])


def test_unbounded_actions_work_only_where_they_are_not_scaled():
    cfg = config_for(to_rl_games(bare(action_space=spaces.Box(-np.inf, np.inf))))
    with pytest.raises(UnsupportedError, match="action_bounds"):
        probes.rl_games_rollout(cfg)
    cfg["params"]["config"]["clip_actions"] = False
    seen = probes.read_rl_games(probes.rl_games_rollout(cfg))
    assert probes.verdict(seen, TRUTH) == probes.exact(TRUTH)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="clip_observations=-5"):
        to_rl_games(bare(), clip_observations=-5)
    cfg = config_for(to_rl_games(bare()))
    with pytest.raises(TypeError, match="Runner"):
        use_final_obs(cfg)
    cfg["params"]["config"]["num_actors"] = -1
    with pytest.raises(ValueError, match=r"num_actors=-1.*6 rows"):
        probes.rl_games_rollout(cfg)
