"""The ways in which an Isaac-style env can write its ``reset``, and misuse what it is given."""

import pytest
import torch
from gymnasium import spaces

from gymvec_compat import ApproximationWarning, UnsupportedError, wrap
from gymvec_compat.testing.mocks import (
    CounterTask,
    DisabledCounterEnv,
    IdResetCounterEnv,
    MaskResetCounterEnv,
    SameStepCounterEnv,
)
from tests.helpers import DISABLED, MODES, NEXT_STEP, assert_same, step_through
from tests.simulators.isaac_style.test_observing import ACTIONS, ROW_0, ByIds, Minimal, started

_KEY = "reset_mask"


def counts(envs, steps=4):
    return [result[0][:, -1].tolist() for result in step_through(envs, ACTIONS, steps)]


class PassesOptionsOn(Minimal):
    action_space = spaces.Box(-1, 1, (3, 1))

    def reset(self, seed=None, options=None):
        return self._reset(options)

    def _reset(self, options):
        if not options:
            return super().reset()
        self.count[options[_KEY]] = 0
        return self.count, {}


class PassesKeywordsOn(PassesOptionsOn):
    def reset(self, **keywords):
        return self._reset(keywords.get("options"))


@pytest.mark.parametrize("cls", [PassesOptionsOn, PassesKeywordsOn])
def test_a_disabled_env_that_passes_its_options_on_is_given_the_mask(cls):
    envs = started(cls(), native_mode=DISABLED)
    assert counts(envs) == [[1, 1, 1], [0, 2, 2], [1, 0, 3], [0, 1, 4]]


def test_an_env_that_only_mentions_masks_elsewhere_is_reset_by_index():
    class Env(MaskResetCounterEnv):
        def reset(self):
            return super().reset()

    assert counts(started(Env())) == [[1, 1, 1], [0, 2, 2], [1, 0, 3], [0, 1, 4]]


def test_options_reach_the_envs_own_masked_reset_but_not_reset_idx():
    class Env(MaskResetCounterEnv):
        def reset(self, *, seed=None, options=None):
            given.append(sorted(options or ()))
            return super().reset(options=options)

    given = []
    envs = started(Env())
    envs.reset(options={"level": 2})
    envs.reset(options=ROW_0 | {"level": 2})
    assert given[-2:] == [["level"], ["level", "reset_mask"]]
    envs = started(DisabledCounterEnv())
    envs.reset(options={"level": 2})
    with pytest.raises(ValueError, match=r"\._reset_idx\(\), which takes none"):
        envs.reset(options=ROW_0 | {"level": 2})


def test_a_reset_that_takes_no_seed_is_seeded_from_outside():
    class Env(SameStepCounterEnv):
        def reset(self):
            self.start = torch.rand(1)
            return super().reset()

    envs = wrap(Env())
    envs.reset(seed=3)
    first = envs.native.start
    assert first == torch.rand(1, generator=torch.Generator().manual_seed(3))
    assert envs.np_random_seed == 3
    envs.reset()
    assert envs.native.start != first


@pytest.mark.parametrize("cls", [SameStepCounterEnv, MaskResetCounterEnv, IdResetCounterEnv])
def test_a_task_may_overwrite_the_rows_that_it_is_given(cls):
    class Env(cls):
        def _reset_idx(self, env_ids):
            super()._reset_idx(env_ids)
            env_ids.fill_(2)

    class ClearsMask(Env):
        def reset(self, *, seed=None, options=None):
            result = super().reset(options=options)
            (options or {}).get("reset_mask", torch.ones(1)).zero_()
            return result

    envs = started((ClearsMask if cls is MaskResetCounterEnv else Env)())
    envs.step(ACTIONS)
    obs, info = envs.reset(options=ROW_0)
    assert obs[:, 0].tolist() == [0, 1, 1]
    assert info["_final_obs"].tolist() == ROW_0["reset_mask"]


def test_an_env_whose_own_reset_spares_the_other_rows_history_loses_no_frame():
    class Env(IdResetCounterEnv):
        only = None

        def reset(self, *, seed=None, options=None, env_ids=None):
            self.only = env_ids
            result = super().reset(env_ids=env_ids)
            self.only = None
            return result

        def _get_observations(self):
            if self.only is None:
                return super()._get_observations()
            return self._encode_history()

    space = spaces.Box(0, 9, (3,))
    envs = started(Env(CounterTask((9, 9, 9), observation_space=space, history=3)))
    envs.step(ACTIONS)
    envs.reset(options=ROW_0)
    assert envs.step(ACTIONS)[0].tolist() == [[0, 0, 1], [0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize("cls", [MaskResetCounterEnv, IdResetCounterEnv])
def test_an_env_that_resets_rows_its_own_way_may_change_what_it_observed(cls):
    class Env(cls):
        def step(self, action):
            obs, *rest = super().step(action)
            return obs * 2, *rest

    assert counts(started(Env()), 2) == [[2, 2, 2], [0, 4, 4]]


@pytest.mark.parametrize("cls", [SameStepCounterEnv, MaskResetCounterEnv])
def test_state_out_of_reach_is_refused_though_it_shows_only_once_the_env_has_moved(cls):
    seen = []

    class Env(cls):
        def _get_observations(self):
            seen.append(self.count.sum())
            return super()._get_observations() + sum(seen)

    with pytest.raises(UnsupportedError, match="out of reach"):
        counts(started(Env()))


def test_state_out_of_reach_is_refused_though_observing_returns_one_buffer():
    passes = []

    class Env(SameStepCounterEnv):
        def _get_observations(self):
            passes.append(None)
            return buffer.fill_(len(passes))

    buffer = torch.zeros(3, 1)
    with pytest.raises(UnsupportedError, match="out of reach"):
        wrap(Env())


@pytest.mark.parametrize("method", ["step", "reset"])
def test_an_observation_that_is_changed_in_place_is_refused_and_a_copy_is_not(method):
    def changing(change):
        def call(self, *args, **keywords):
            obs, *rest = getattr(SameStepCounterEnv, method)(self, *args, **keywords)
            return change(obs), *rest

        return type("Env", (SameStepCounterEnv,), {method: call})()

    assert counts(started(changing(torch.clone)), 2) == [[1, 1, 1], [0, 2, 2]]
    envs = started(changing(lambda obs: obs.add_(1)))
    with pytest.raises(UnsupportedError, match=rf"Env\.{method}\(\).*is \d, and not \d.*postproc"):
        envs.step(ACTIONS) if method == "step" else envs.reset(options=ROW_0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", [torch.Tensor.tolist, torch.Tensor.int, lambda ids: None])
def test_reset_idx_may_be_given_its_rows_in_any_form(mode, form):
    class Env(SameStepCounterEnv):
        _mode = DISABLED

        def step(self, action):
            obs, reward, terminated, truncated, extras = super().step(action)
            if truncated.any():
                self._reset_idx(form(truncated.nonzero().squeeze(1)))
            return obs, reward, terminated, truncated, extras

        def _reset_idx(self, env_ids):
            super()._reset_idx(torch.arange(3) if env_ids is None else env_ids)

    env, task = Env(CounterTask((2, 2, 2))), CounterTask((2, 2, 2))
    env.metadata = {}
    expected = counts(started(SameStepCounterEnv(task), autoreset_mode=mode))
    assert counts(started(env, autoreset_mode=mode)) == expected


@pytest.mark.parametrize(
    ("asked", "words"),
    [([1, 2], r"rows \[0\], which ended"), ([0, 1, 2], r"resets rows \[2\] without")],
)
def test_a_reset_of_the_wrong_rows_is_refused_naming_just_those(asked, words):
    class Env(DisabledCounterEnv):
        def step(self, action):
            result = super().step(action)
            self._reset_idx(torch.tensor(asked))
            return result

    env = Env(CounterTask((1, 1, 2)))
    env.metadata = {}
    with pytest.raises(UnsupportedError, match=words):
        started(env).step(ACTIONS)


@pytest.mark.parametrize("result", [ACTIONS[:2], (ACTIONS, ACTIONS), (ACTIONS, {}, {})])
def test_a_reset_or_step_that_returns_something_else_is_refused(result):
    envs = started(SameStepCounterEnv())
    envs.native.step = envs.native.reset = lambda *args, **keywords: result
    with pytest.raises(UnsupportedError, match="must return five values"):
        envs.step(ACTIONS)
    with pytest.raises(UnsupportedError, match=r"must return \(observation, info\)"):
        envs.reset()


def test_an_env_that_is_not_in_a_known_style_is_refused_with_the_remedy():
    for half, field in (("_reset_idx", "observe"), ("_get_observations", "reset_rows")):
        with pytest.raises(UnsupportedError, match=rf"Profile\({field}="):
            wrap(type("Env", (Minimal,), {half: lambda self: None})(), native_mode="SameStep")


def test_render_and_close_are_optional():
    with started(ByIds(), native_mode=DISABLED) as envs:
        assert envs.render() is None
        envs.native.render = lambda: "frame"
        assert envs.render() == "frame"


@pytest.mark.parametrize("mode", MODES)
def test_outputs_of_a_differentiable_task_carry_no_graph(mode):
    class Env(SameStepCounterEnv):
        def _get_observations(self):
            return super()._get_observations() * torch.ones(1, requires_grad=True)

    results = step_through(started(Env(), autoreset_mode=mode), ACTIONS, 4)
    expected = step_through(started(SameStepCounterEnv(), autoreset_mode=mode), ACTIONS, 4)
    assert_same(results, expected)
    assert not any(r[0].requires_grad or r[4].get("final_obs", r[0]).requires_grad for r in results)


@pytest.mark.parametrize("cls", [SameStepCounterEnv, MaskResetCounterEnv])
def test_a_masked_reset_leaves_the_noise_in_the_other_rows_history_as_it_was(cls):
    class Env(cls):
        total = 0

        def _get_observations(self):
            self.total = self.total + torch.rand(3, 1)
            return self.total

    def second_step(between):
        torch.manual_seed(0)
        envs = started(Env(CounterTask((9, 9, 9))))
        envs.step(ACTIONS)
        between(envs)
        return envs.step(ACTIONS)[0][1:]

    assert_same(second_step(lambda envs: envs.reset(options=ROW_0)), second_step(lambda envs: None))


def test_a_filler_step_cannot_end_an_episode():
    envs = started(SameStepCounterEnv(CounterTask((1, 1, 9), ("both",))), autoreset_mode=NEXT_STEP)
    results = step_through(envs, ACTIONS, 3)
    assert [r[2][0].item() for r in results] == [r[3][0].item() for r in results] == [1, 0, 1]


def test_full_reset_also_follows_a_truncation():
    class Env(Minimal):
        def step(self, actions):
            obs, reward, terminated, truncated, info = super().step(actions)
            return obs, reward, truncated, terminated, info

    with pytest.warns(ApproximationWarning, match="full_reset"):
        envs = started(Env(), native_mode=DISABLED, approximate=["full_reset"])
    obs, _, terminated, truncated, _ = step_through(envs, [0, 0, 0], 2)[-1]
    assert (obs.any(), terminated.any(), truncated.all()) == (False, False, True)


def test_a_single_space_is_believed_over_one_without_the_prefix():
    env = SameStepCounterEnv()
    env.observation_space, env.action_space = None, spaces.Box(-5, 5, (3, 2))
    assert wrap(env).single_action_space == spaces.Box(-1, 1)


def test_an_entry_that_step_adds_after_its_reset_is_in_final_info():
    class Reports(SameStepCounterEnv):
        def step(self, action):
            *outcome, extras = super().step(action)
            extras["is_success"] = self.episode_length_buf == 0
            return *outcome, extras

    for *_, terminated, truncated, info in step_through(started(Reports()), ACTIONS, 6):
        if (ended := terminated | truncated).any():
            assert info["final_info"]["is_success"].tolist() == ended.tolist()
