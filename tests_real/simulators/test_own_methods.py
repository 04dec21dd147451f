"""Each simulator's own attributes, options and saved states."""

import pytest
import torch

from gymvec_compat import UnsupportedError
from gymvec_compat.arrays.trees import copy_tree, tree_leaves, tree_map
from tests.helpers import MODES, as_numpy, assert_same, rows_of, step_through
from tests_real.simulators.conftest import task_on
from tests_real.simulators.tasks import LIMIT, PUSH, ROWS

FIRST = torch.arange(ROWS) == 0


@pytest.mark.parametrize(
    ("name", "seconds"),
    # ManiSkill's default is 20 Hz. The faked engine takes EmbodiChain's 4 steps of 0.01.
    [("mjlab", 0.0625), ("unilab", 0.0625), ("maniskill", 0.05), ("embodichain", 0.04)],
)
def test_attributes(name, seconds, convert):
    envs = convert(task_on(name).make())
    envs.reset(seed=0)
    envs.step(PUSH[: len(envs)])
    assert envs.step_dt == pytest.approx(seconds)
    assert envs.get_attr("episode_length_buf") == (1,) * len(envs)
    assert envs.call("_max_episode_steps") == (LIMIT,) * len(envs)


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
def test_mjlab_starts_a_row_from_a_state_that_is_set(mode, convert):
    envs = convert(task_on("mjlab").make(), autoreset_mode=mode)
    cart = envs.native.scene["cartpole"]

    def place(rows):
        position = torch.tensor([[0.1, 0.0]])
        cart.write_joint_state_to_sim(position, 0 * position, env_ids=rows)

    envs.reset(seed=0)
    before = as_numpy(envs.step(0 * PUSH)[0])
    obs, _ = envs.reset(options={"reset_mask": FIRST, "set_state": place})
    assert_same(obs["actor"][0, -4:], torch.full((4,), 0.1))  # Its history, and a delayed term.
    assert_same(rows_of(obs, ~FIRST), rows_of(before, ~FIRST))
    assert envs.step(0 * PUSH)[0]["actor"][0, -2] == pytest.approx(0.1, abs=0.01)


def test_an_mjlab_tasks_own_reset_gets_its_options(convert):
    env, seen = task_on("mjlab").make(), []
    envs, reset = convert(env), env.reset
    with pytest.raises(ValueError, match="would ignore"):
        envs.reset(options={"reset_task": 1})
    env.reset = lambda options, **keywords: seen.append(options) or reset(**keywords)
    envs.reset(options={"reset_task": 2})
    envs.reset(options={"reset_task": 3, "reset_mask": FIRST})
    assert seen == [{"reset_task": 2}, {"reset_task": 3}]


def test_maniskill_restores_a_state_by_the_option_that_the_refusal_names(convert):
    envs = convert(task_on("maniskill").make(), autoreset_mode="NextStep")
    envs.reset(seed=0)
    step_through(envs, PUSH[4:], 2)
    state, position = copy_tree(envs.native.get_state_dict()), envs.native.agent.robot.qpos.clone()
    assert step_through(envs, PUSH[4:], LIMIT - 2)[-1][3]
    with pytest.raises(UnsupportedError, match="reset_to_env_states"):
        envs.reset(options={"set_state": print})
    envs.reset(options={"reset_mask": [True], "reset_to_env_states": {"env_states": state}})
    assert_same(envs.native.agent.robot.qpos, position, atol=1e-7)
    envs.step(PUSH[4:])
    assert envs.episode_length_buf.tolist() == [1]


@pytest.mark.parametrize("name", ["mjlab", "unilab", "embodichain"])
def test_an_entry_that_a_tasks_step_adds_at_its_end_is_in_final_info(name, convert):
    env = task_on(name).make()

    class Reports(type(env)):
        def step(self, *args, **kwargs):
            result = super().step(*args, **kwargs)
            info, truncated = (result.info, result.truncated) if name == "unilab" else result[:2:-1]
            info["is_success"] = truncated.clone()
            return result

    env.__class__ = Reports
    envs = convert(env)
    envs.reset(seed=0)
    *_, truncated, info = step_through(envs, 0 * PUSH, LIMIT)[-1]
    assert truncated.all()
    assert info["final_info"]["is_success"].all()
    assert info["is_success"].all()


@pytest.mark.parametrize("name", ["unilab", "embodichain"])
def test_a_tasks_step_may_clamp_the_observation_and_do_no_more(name, convert):
    def changing(change):
        env = task_on(name).make()

        class Changes(type(env)):
            def step(self, *args, **kwargs):
                result = super().step(*args, **kwargs)
                if name != "unilab":
                    return result[0].apply(change), *result[1:]
                result.obs.update({group: change(each) for group, each in result.obs.items()})
                return result

        env.__class__ = Changes
        envs = convert(env)
        envs.reset(seed=0)
        return as_numpy(step_through(envs, PUSH, LIMIT)[-1][4]["final_obs"])

    expected = tree_map(lambda leaf: leaf.clip(max=0), plain := changing(lambda leaf: leaf))
    assert any((leaf > 0).any() for leaf in tree_leaves(plain))
    assert_same(changing(lambda leaf: leaf.clamp(max=0)), expected)
    with pytest.raises(UnsupportedError, match=r"Changes\.step\(\).*changes the observation"):
        changing(lambda leaf: leaf * 2)
