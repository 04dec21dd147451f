"""Profiles, on mocks of how labs build their ``step``. The oracle is the bare mock."""

import inspect
import re

import pytest
import torch

from gymvec_compat import Profile, UnsupportedError, wrap
from gymvec_compat.testing import check_vector_env
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.simulators import labs
from tests.simulators.legged import (
    JOINTS,
    ROWS,
    FiveValues,
    assert_has_the_bare_episodes,
    assert_same_step_is_the_bare_run,
    bare_run,
    converted_run,
    policy,
)

STAND = torch.zeros(ROWS, JOINTS)
ROW_1 = {"reset_mask": [False, True, False, False]}
in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


def started(env, **options):
    envs = wrap(env, **options)
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize("make", [labs.HumanoidVerseMock, labs.LeggedLabMock])
class TestBuiltInProfiles:
    def test_same_step_is_the_bare_run(self, make):
        assert_same_step_is_the_bare_run(make)

    @in_each_mode
    def test_every_mode_has_the_bare_episodes(self, make, mode):
        assert_has_the_bare_episodes(make, mode)


@in_each_mode
def test_the_recipe_for_protomotions_has_its_episodes(mode):
    def bare():
        env, ended = labs.ProtoMotionsMock(), []
        env.reset()
        for _ in range(16):
            obs, _, dones, terminated, _ = env.step(policy(env))
            ended += [(row, obs["policy"][row], terminated[row]) for row in dones.nonzero()[:, 0]]
            if dones.any():
                env.reset(dones.nonzero()[:, 0])
        return {int(row): (obs, flag) for row, obs, flag in reversed(ended)}

    first = {}
    ours = converted_run(labs.ProtoMotionsMock(), 16, autoreset_mode=mode, native_mode=DISABLED)
    for obs, _, terminated, truncated, info in reversed(ours[1:]):
        assert not (terminated & truncated).any()
        for row in (terminated | truncated).nonzero()[:, 0].tolist():
            first[row] = info.get("final_obs", obs)[row], terminated[row]
    assert_same(sorted(first.items()), sorted(bare().items()))
    assert {bool(flag) for _, flag in first.values()} == {True, False}


@in_each_mode
def test_the_recipe_for_a_forwarding_wrapper_keeps_its_history(mode):
    env = labs.HistoryWrapperMock()
    envs = wrap(env, autoreset_mode=mode, profile=Profile(postprocess=env.with_history))
    before, endings = envs.reset()[0]["policy"], 0
    for _ in range(18):
        obs, _, terminated, truncated, info = envs.step(policy(env))
        shown, ended = info.get("final_obs", obs), terminated | truncated
        assert_same(shown["history"], torch.cat([before, shown["policy"]], dim=1))
        if mode is DISABLED:
            obs, _ = envs.reset(options={"reset_mask": ended})
        before, endings = obs["policy"], endings + ended.sum()
    assert endings >= ROWS


@pytest.mark.parametrize("make", labs.REMEDIES, ids=lambda cls: cls.__name__)
class TestRemedies:
    def test_the_refusal_names_the_class_and_the_field(self, make):
        with pytest.raises(UnsupportedError) as refusal:
            converted_run(make(), 16 if make in (labs.RefreshesAndSkips, labs.ObservesTwice) else 1)
        assert make.__name__ in str(refusal.value)
        assert f"Profile({labs.REMEDIES[make][0]}=" in str(refusal.value)

    def test_with_it_same_step_is_the_bare_run(self, make):
        assert_same_step_is_the_bare_run(make, profile=labs.REMEDIES[make][1])

    @in_each_mode
    def test_with_it_every_mode_has_the_bare_episodes(self, make, mode):
        assert_has_the_bare_episodes(make, mode, profile=labs.REMEDIES[make][1])


def test_a_refusal_gives_the_place_the_group_and_the_values():
    bare = bare_run(labs.Plain(), 1)[0][0][0, 0]
    with pytest.raises(UnsupportedError) as refusal:
        converted_run(labs.Scales(), 1)
    line = inspect.getsourcelines(labs.Plain.step)[1]
    assert f"Scales.step() ({labs.__file__}:{line})" in str(refusal.value)
    assert f"obs[0, 0] is {2 * bare:g}, and not {bare:g}" in str(refusal.value)


@pytest.mark.parametrize(
    ("make", "profile", "words"),
    [
        (labs.Scales, Profile(postprocess=lambda obs: obs * 3), "than Profile.postprocess gives"),
        (labs.RefreshesAfterReset, Profile(after_reset=id), "than Profile.after_reset does"),
        (labs.Plain, Profile(observe="compute_observation"), "mean 'compute_observations'"),
    ],
)
def test_a_wrong_profile_is_refused_in_the_first_step(make, profile, words):
    with pytest.raises(UnsupportedError, match=words):
        step_through(started(make(), profile=profile), STAND + 1, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"observe": len},
        {"reset_rows": "reset()"},
        {"postprocess": "clamp"},
        {"constants": "mesh"},
        {"row_axes": {"frames": "1"}},
        {"action_space": 12},
    ],
)
def test_a_field_of_the_wrong_kind_is_named(fields):
    with pytest.raises(TypeError, match=rf"Profile\({next(iter(fields))}=.*Pass "):
        Profile(**fields)


def test_the_option_wins_over_the_attribute_field_by_field():
    class Both(labs.Scales, labs.RefreshesAfterReset):
        gymvec_profile = Profile(postprocess=abs, after_reset=lambda env: env.after_reset())

    assert_same_step_is_the_bare_run(Both, profile=Profile(postprocess=lambda obs: obs * 2))


def test_a_profile_that_nothing_would_read_is_refused():
    with pytest.raises(TypeError, match="not a profile"):
        wrap(labs.Plain(), profile={"observe": "sense"})
    with pytest.raises(ValueError, match="reads no profile"):
        wrap(counter_vector_env(CounterTask(), SAME_STEP), profile=Profile(postprocess=abs))


def test_an_env_of_another_kind_is_pointed_to_simulator():
    for env in (object(), type("InNumPy", (), {"num_envs": 2, "reset": id, "step": id})()):
        with pytest.raises(UnsupportedError, match=r"gymvec_compat\.Simulator"):
            wrap(env)


class TestMaskedResetsOfRunningRows:
    @in_each_mode
    def test_one_never_leaves_out_the_flush_after_a_reset(self, mode):
        envs = started(labs.HumanoidVerseMock(), autoreset_mode=mode)
        with pytest.raises(UnsupportedError, match=r"marked.*Profile\(after_reset="):
            envs.reset(options=ROW_1)

        profile = Profile(after_reset=lambda env: env.engine.flush())
        envs = started(env := labs.HumanoidVerseMock(), autoreset_mode=mode, profile=profile)
        step_through(envs, STAND + 1, 3)
        moved = env.engine.read()[0]
        envs.reset(options=ROW_1)
        moved[1] = 0.1 * env.commands[1]
        assert_same(env.engine.read()[0], moved)

    def test_one_never_leaves_out_what_reset_does_after_its_pass(self):
        class KeepsPose(labs.Plain):
            def after_pass(self, obs):
                self.pose = self.dof_pos.clone()
                return obs

        with pytest.raises(UnsupportedError, match=r"changes pose.*Profile\(after_observe="):
            started(KeepsPose()).reset(options=ROW_1)
        envs = started(env := KeepsPose(), profile=Profile(after_observe=lambda e: e.after_pass(0)))
        step_through(envs, STAND + 1, 3)
        env.pose[0] = expected = 7.0
        envs.reset(options=ROW_1)
        assert_same(env.pose[1], 0.1 * env.commands[1].expand(JOINTS))
        assert (env.pose[0] == expected).all()

    def test_legged_gyms_last_values_need_no_declaring(self):
        class KeepsLast(FiveValues):
            def step(self, actions):
                result = super().step(actions)
                self.last_dof_pos[:] = self.dof_pos
                return result

        env = KeepsLast()
        env.last_dof_pos = torch.zeros(ROWS, JOINTS)
        envs = started(env)
        step_through(envs, STAND + 1, 3)
        envs.reset(options=ROW_1)
        assert_same(env.last_dof_pos[1], 0.1 * env.commands[1].expand(JOINTS))

    @pytest.mark.parametrize("clips", [False, True])
    def test_a_history_in_the_stored_observation_advances_once(self, clips):
        class Env(SameStepCounterEnv):
            def _get_observations(self):
                return torch.cat([self.frames[:, 1:], self.count[:, None]], dim=1)

            def step(self, action):
                self.frames, *rest = super().step(action)
                self.frames = self.frames.clamp(max=99) if clips else self.frames
                return self.frames, *rest

        env = Env(CounterTask((9, 9)))
        env.frames, env.single_observation_space = torch.zeros(2, 4), None
        envs = started(env)
        step_through(envs, torch.zeros(2, 1), 3)
        assert envs.reset(options={"reset_mask": [True, False]})[0][0].tolist() == [0, 1, 2, 0]
        assert envs.step(torch.zeros(2, 1))[0].tolist() == [[1, 2, 0, 1], [1, 2, 3, 4]]

    def test_declared_code_that_all_rows_share_is_not_run_for_some(self):
        def count(env):
            env.seen.append(None)

        (env := labs.Plain()).seen = []
        with pytest.raises(UnsupportedError, match=r"Profile\.after_observe.*all rows share"):
            started(env, profile=Profile(after_observe=count)).reset(options=ROW_1)

    def test_a_generator_that_the_reset_seeds_stays_seeded(self):
        class Env(SameStepCounterEnv):
            def _reset_idx(self, env_ids):
                super()._reset_idx(env_ids)
                for row in env_ids.tolist():
                    self.generators[row].manual_seed(row)

            def _get_observations(self):
                return torch.stack([torch.rand(1, generator=each) for each in self.generators])

        env, actions = Env(CounterTask((9, 9))), torch.zeros(2, 1)
        env.generators = [torch.Generator(), torch.Generator()]
        draws = [torch.rand(4, generator=torch.Generator().manual_seed(row)) for row in range(2)]
        envs = started(env)
        step_through(envs, actions, 2)
        assert envs.reset(options={"reset_mask": [True, False]})[0][0] == draws[0][0]
        assert envs.step(actions)[0][:, 0].tolist() == [draws[0][1], draws[1][3]]


def test_a_filter_in_a_closure_that_starts_late_leaves_the_run_alone():
    class Filters(labs.Plain):
        def __init__(self, noise=0.0):
            super().__init__(noise=noise)
            state = torch.zeros(ROWS, 1)
            self.smooth = lambda value: state.mul_(0.5).add_(value)

        def stacked(self):
            is_on = self.episodes.max() > 2
            return super().stacked() + (self.smooth(self.height[:, None]) if is_on else 0)

    assert_same_step_is_the_bare_run(Filters)


def test_a_tasks_own_pass_for_the_final_observation_is_not_counted_twice():
    class KeepsFinal(labs.Plain):
        def reset_ended(self):
            if self.reset_buf.any():
                self.compute_observations()
                self.final = self.obs_buf.clone()
                super().reset_ended()

    envs, endings = started(env := KeepsFinal(), obs_group="policy"), 0
    for _ in range(16):
        *_, terminated, truncated, info = envs.step(policy(env))
        if (ended := terminated | truncated).any():
            assert_same(info["final_obs"][ended], env.final[ended])
            endings += 1
    assert endings > 1


class TestNextStep:
    @pytest.mark.parametrize("in_place", [False, True])
    def test_code_that_follows_the_flags_is_refused(self, in_place):
        class Counts(labs.Plain):
            def step(self, actions):
                result = super().step(actions)
                if in_place:
                    self.age[self.reset_buf] = 0
                else:
                    self.age = self.age * ~self.reset_buf
                return result

        (env := Counts()).age = torch.ones(ROWS)
        with pytest.raises(
            UnsupportedError, match=r"changes age for the rows that ended.*SameStep"
        ):
            converted_run(env, 16, autoreset_mode=NEXT_STEP)
        converted_run(env, 16)

    @pytest.mark.parametrize("is_named", [False, True])
    def test_a_reset_that_steps_the_physics_is_refused(self, is_named):
        class Settles(labs.Plain):
            def restart(self, ids):
                super().restart(ids)
                self.engine.drive(torch.zeros(ROWS, JOINTS))
                if not is_named:
                    self.dof_pos, self.height = self.engine.read()

        profile = Profile(physics_step="engine.drive" if is_named else None)
        with pytest.raises(
            UnsupportedError, match=re.escape("reset_idx()") + ".*steps the physics"
        ):
            converted_run(Settles(), 16, autoreset_mode=NEXT_STEP, profile=profile)
        ours = converted_run(Settles(), 16, profile=profile)[1:]
        assert_same([each[0] for each in ours], [each[0] for each in bare_run(Settles(), 16)])

    def test_an_env_that_resets_in_its_next_step_keeps_its_run(self):
        class ResetsLate(labs.Plain):
            def step(self, actions):
                due = self.reset_buf.nonzero().flatten() if self.episode_length_buf.any() else []
                self.advance(actions)
                self.reset_idx(due)
                self.reset_buf[due] = False
                self.extras["time_outs"] = self.time_out_buf
                self.compute_observations()
                return self.obs_buf, self.rew_buf, self.reset_buf, self.extras

        with pytest.raises(UnsupportedError, match="native_mode='NextStep'"):
            converted_run(ResetsLate(), 16)
        modes = {"native_mode": NEXT_STEP, "autoreset_mode": NEXT_STEP}
        ours = converted_run(ResetsLate(noise=0.01), 20, **modes)[1:]
        bare = bare_run(ResetsLate(noise=0.01), 20)
        assert_same([each[0] for each in ours], [each[0] for each in bare])


class TestWhatAnArrayIs:
    def run(self, **fields):
        class Env(SameStepCounterEnv):
            def step(self, action):
                self.by_term += 1
                self.shared += 1
                return super().step(action)

            def _reset_idx(self, env_ids):
                super()._reset_idx(env_ids)
                self.extras["log"] = {"sum": self.by_term[:, env_ids.numpy()].sum()}
                self.by_term[:, env_ids.numpy()] = 0

        env = Env(CounterTask((2, 9, 9)))
        env.by_term, env.shared = torch.zeros(2, 3).numpy(), torch.zeros(3)
        envs = started(env, autoreset_mode=NEXT_STEP, profile=Profile(**fields))
        log = step_through(envs, torch.zeros(3, 1), 3)[-1][4]["log"]
        return float(log["sum"]), env.shared.tolist()

    def test_row_axes_say_where_the_rows_are_and_what_has_none(self):
        assert self.run(row_axes={"by_term": 1, "shared": None}) == (4.0, [3.0] * 3)

    def test_a_constant_is_never_copied(self):
        class Mesh(type(torch.zeros(1).numpy())):
            def copy(self):
                raise AssertionError("copied")

        (env := labs.Plain()).terrain = torch.zeros(ROWS).numpy().view(Mesh)
        assert len(converted_run(env, 16, profile=Profile(constants=["terrain"]))) == 17


@pytest.mark.parametrize("make", [*labs.REMEDIES, labs.HumanoidVerseMock, labs.LeggedLabMock])
def test_the_checker_proves_each_profile(make):
    profile = labs.REMEDIES[make][1] if make in labs.REMEDIES else None
    rules = ["oracle", "same_as_bare"]
    report = check_vector_env(
        lambda: wrap(make(noise=0.01), profile=profile), steps=16, rules=rules
    )
    assert {report[rule].status for rule in rules} == {"passed"}


class ClearsByItsFlags(labs.Plain):
    """It shows the frame before, which it forgets where a row has ended."""

    def __init__(self, noise=0.0):
        super().__init__(noise=noise)
        self.before = torch.zeros_like(self.obs_buf)

    def forget(self):
        self.before[self.reset_buf] = 0

    def after_pass(self, obs):
        self.forget()
        both, self.before = torch.cat([obs, self.before], dim=1), obs.clone()
        return both


class ClearsInItsReset(ClearsByItsFlags):
    def forget(self):
        pass

    def restart(self, ids):
        super().restart(ids)
        self.before[ids] = 0


def with_its_own_profile(cls):
    def make(noise=0.0):
        env = cls(noise)
        env.gymvec_profile = Profile(postprocess=env.after_pass)
        return env

    return make


def test_a_history_after_the_pass_is_led_by_its_refusals_to_an_exact_run():
    with pytest.raises(UnsupportedError, match=r"reset\(\).*shape.*Profile\(postprocess="):
        started(ClearsByItsFlags())
    with pytest.raises(UnsupportedError, match=r"postprocess.*reads the flags.*into reset_idx"):
        converted_run(with_its_own_profile(ClearsByItsFlags)(), 1)
    assert_same_step_is_the_bare_run(with_its_own_profile(ClearsInItsReset))
    assert_has_the_bare_episodes(with_its_own_profile(ClearsInItsReset), DISABLED)


@pytest.mark.parametrize("mode", [SAME_STEP, DISABLED])
def test_code_that_follows_the_flags_is_refused_under_a_further_time_limit(mode):
    class KeepsAction(labs.Plain):
        def after_pass(self, obs):
            self.last_actions = self.actions * ~self.reset_buf[:, None]
            return obs

    with pytest.raises(UnsupportedError, match=r"changes last_actions.*max_episode_steps"):
        converted_run(KeepsAction(), 1, autoreset_mode=mode, max_episode_steps=5)
    assert_has_the_bare_episodes(KeepsAction, mode)


def test_next_step_is_no_way_round_a_change_that_only_step_makes():
    class Doubles(SameStepCounterEnv):
        def step(self, action):
            obs, *rest = super().step(action)
            return 2 * obs + 1, *rest

    def as_a_trainer_takes_it(**options):
        in_next_step = wrap(Doubles(CounterTask((2, 2))), autoreset_mode=NEXT_STEP, **options)
        return step_through(started(in_next_step), torch.zeros(2, 1), 2)[-1]

    with pytest.raises(UnsupportedError, match=r"Profile\(postprocess="):
        as_a_trainer_takes_it()
    obs, *_, info = as_a_trainer_takes_it(profile=Profile(postprocess=lambda obs: 2 * obs + 1))
    assert (obs.tolist(), info["final_obs"].tolist()) == ([[1.0]] * 2, [[5.0]] * 2)
