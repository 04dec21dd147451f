"""The mock tasks on a GPU, against the same on the CPU, which the other tests hold to oracles."""

import functools
from dataclasses import replace

import torch

from gymvec_compat import Profile, wrap, wrappers
from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import check_vector_env, mocks
from tests.gpu.cases import case, named
from tests.habits.comparison import THREE_ROWS, Comparison, MaskedReset, Steps
from tests.habits.env import RESET_ARGUMENTS, HabitEnv, Habits, State
from tests.habits.histories import PLACES, WRITES
from tests.helpers import DISABLED, MODES, NEXT_STEP, as_numpy, assert_same
from tests.simulators import labs, legged

EACH_MODE = named(*MODES)


def made_on(device, make):
    """The default device holds only while the task is made, or it would hide the layer's faults."""

    def build(*args, **kwargs):
        with torch.device(device):
            return make(*args, **kwargs)

    return build


def run(envs, actions, steps, resets_running_rows=True):
    """The result of each call: steps, resets of ended rows, and halfway one of a running row."""
    results, ended = [envs.reset(seed=0)], torch.zeros(envs.num_envs, dtype=torch.bool)
    for step in range(steps):
        if envs.autoreset_mode is DISABLED:
            results.append(envs.reset(options={"reset_mask": ended}))
        if resets_running_rows and step == steps // 2:
            results.append(envs.reset(options={"reset_mask": torch.arange(envs.num_envs) == 2}))
        results.append(result := envs.step(actions()))
        ended = result[2] | result[3]
    tensors = (each for each in tree_leaves(results) if isinstance(each, torch.Tensor))
    assert {each.device for each in tensors} == {envs.output_device}
    return as_numpy(results)


def _lab(make, **options):
    return make, lambda env: options


#: Each task, and a function that gives the options for it.
LEGGED = {
    **{name: _lab(make) for name, make in named(legged.FiveValues, legged.SevenValues).items()},
    **{name: _lab(make) for name, make in named(legged.ByMask, labs.LeggedLabMock).items()},
    **{make.__name__: _lab(make, profile=told) for make, (_, told) in labs.REMEDIES.items()},
    "HumanoidVerseMock": _lab(
        labs.HumanoidVerseMock, profile=Profile(after_reset=lambda env: env.engine.flush())
    ),
    "ProtoMotionsMock": _lab(labs.ProtoMotionsMock, native_mode=DISABLED),
    "HistoryWrapperMock": (
        labs.HistoryWrapperMock,
        lambda env: {"profile": Profile(postprocess=env.with_history)},
    ),
}


def _legged_run(device, task, mode, **keywords):
    make, options = task
    env = made_on(device, make)()
    getattr(env, "env", env).max_episode_length = 6  # Rows then both fall and time out.
    envs = wrap(env, autoreset_mode=mode, **options(env))
    return run(envs, lambda: legged.policy(env), 9, **keywords)


@case(task=LEGGED, mode=EACH_MODE)
def a_legged_task_is_as_on_the_cpu(device, task, mode):
    assert_same(_legged_run(device, task, mode), _legged_run("cpu", task, mode), atol=1e-5)


@case()
def a_task_that_observes_inline_is_as_on_the_cpu(device):
    runs = (
        _legged_run(each, _lab(legged.Inline), NEXT_STEP, resets_running_rows=False)
        for each in (device, "cpu")
    )
    assert_same(*runs, atol=1e-5)


@case(make=named(legged.FiveValues, labs.HumanoidVerseMock))
def same_step_draws_what_the_bare_task_draws_from_the_gpus_generator(device, make):
    legged.assert_same_step_is_the_bare_run(made_on(device, make), steps=15)


_STATES = {
    "places": tuple(State(place) for place in PLACES),
    "writes": tuple(State(write=write) for write in WRITES if write != "numpy"),
    "moments": (State(moment="before_reset"), State(moment="keeps_action"), State(first_step=3)),
}
HABITS = {
    **{name: Habits(states) for name, states in _STATES.items()},
    **{form: Habits(reset_argument=form) for form in RESET_ARGUMENTS if form in ("list", "mask")},
    "unknown_axis": Habits((State("frames_first", moment="before_reset"),), len(THREE_ROWS)),
    "inference_mode": replace(Habits((State(write="rebinding"),)), inference_mode=True),
}


@case(habits=HABITS, mode=EACH_MODE)
def each_row_of_an_isaac_style_task_is_as_alone_on_the_cpu(device, habits, mode):
    comparison = Comparison(habits, THREE_ROWS, mode, 4, env_class=made_on(device, HabitEnv))
    comparison.run(Steps(4), MaskedReset(frozenset({0}), frozenset({1}), seed=7), Steps(3))


@case(
    make=named(mocks.DisabledCounterEnv, mocks.MaskResetCounterEnv, mocks.IdResetCounterEnv),
    mode=EACH_MODE,
)
def a_task_that_never_resets_is_as_on_the_cpu(device, make, mode):
    task = mocks.CounterTask(history=2)
    runs = (
        run(wrap(make(task, each), autoreset_mode=mode), lambda: [0, 0, 0], 6)
        for each in (device, "cpu")
    )
    assert_same(*runs)


class KeepsSomeOnTheHost(mocks.SameStepCounterEnv):
    """A step counter that its reset logs, and a filter in its observation."""

    def __init__(self, device):
        super().__init__(mocks.CounterTask(lengths=(2, 3, 5)), device)
        self.steps, self.filtered = torch.zeros(3), torch.zeros(3, 1)
        self.extras["steps"] = self.steps

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        on_host = env_ids.cpu()
        self.extras["log"]["steps"] = self.steps[on_host].sum()
        self.steps[on_host], self.filtered[on_host] = 0, 0

    def _get_observations(self):
        self.filtered += super()._get_observations().cpu() + 1
        return self.filtered.to(self.device, copy=True)


class ObservesOnTheHost(KeepsSomeOnTheHost):
    """As with a camera that renders on the CPU."""

    def _get_observations(self):
        return {"policy": super()._get_observations(), "camera": self.filtered}


@case(make=named(KeepsSomeOnTheHost, ObservesOnTheHost), mode=EACH_MODE)
def state_on_the_host_is_kept_as_that_on_the_gpu(device, make, mode):
    stack = [
        wrappers.NormalizeObservation,
        functools.partial(wrappers.FrameStackObservation, stack_size=2),
    ]
    runs = (
        run(wrap(make(each), autoreset_mode=mode, wrappers=stack), lambda: [0, 0, 0], 8)
        for each in (device, "cpu")
    )
    assert_same(*runs, atol=1e-5)


@case()
def a_counter_on_the_host_logs_the_true_lengths_in_next_step(device):
    envs = wrap(KeepsSomeOnTheHost(device), autoreset_mode=NEXT_STEP)
    envs.reset()
    logs = [envs.step([0, 0, 0])[4].get("log", {}).get("steps", 0) for _ in range(6)]
    assert list(map(float, logs)) == [0, 0, 2, 3, 0, 2 + 5]


@case()
def a_seed_for_each_row_gives_the_start_of_that_row_alone(device):
    obs, _ = wrap(CartpoleEnv(3, device), obs_group="policy").reset(seed=[5, 6, 7])
    alone = [CartpoleEnv(1, device).reset(seed=seed)[0]["policy"] for seed in (5, 6, 7)]
    assert_same(obs, torch.cat(alone))


@case()
def a_state_is_set_through_ids_on_the_gpu(device):
    envs = wrap(task := CartpoleEnv(3, device), obs_group="policy")
    obs, _ = envs.reset(options={"set_state": lambda ids: task.state.index_fill_(0, ids, 0.125)})
    assert obs.tolist() == [[0.125] * 4] * 3


@case()
def the_checker_passes(device):
    report = check_vector_env(lambda: wrap(CartpoleEnv(3, device, 3)), steps=8)
    assert report["oracle"].status == report["same_as_bare"].status == "passed"
