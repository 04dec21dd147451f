"""The manual's adapter, installed as a plugin, and row isolation for such adapters."""

import importlib
import re
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from gymvec_compat import Simulator, UnsupportedError, register, wrap
from gymvec_compat.testing import check_vector_env
from gymvec_compat.testing.mocks import SameStepCounterEnv
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through

ROOT = Path(__file__).parents[2]
PAGE, EXAMPLE = ROOT / "docs/your-own-task.md", ROOT / "examples/own_simulator"
SIMULATOR, ADAPTER = ((EXAMPLE / name).read_text() for name in ("rockets.py", "rockets_adapter.py"))
(ENTRY,) = re.findall(r"```toml\n.*\n(.*)\n```", PAGE.read_text())
THRUST = torch.tensor([[1.5], [0.0]])


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays packages out as an installer does, and returns the simulator's module."""

    def install(adapter=ADAPTER, entries=(ENTRY,)):
        (tmp_path / "rockets.py").write_text(SIMULATOR)
        (tmp_path / "rockets_adapter.py").write_text(adapter)
        for number, entry in enumerate(entries):
            info = tmp_path / f"rockets_plugin{number}-1.0.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: rockets-plugin{number}\nVersion: 1.0\n")
            text = entry.replace('"', "")
            (info / "entry_points.txt").write_text(f"[gymvec_compat.simulators]\n{text}\n")
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("rockets")

    yield install
    for name in ("rockets", "rockets_adapter"):
        sys.modules.pop(name, None)


def test_the_manuals_adapter_is_under_60_lines():
    assert "class RocketsAdapter" in ADAPTER
    assert len(ADAPTER.splitlines()) < 60


@pytest.mark.parametrize("mode", MODES)
def test_the_plugin_is_found_and_passes_the_checker(install, mode):
    rockets = install()
    check_vector_env(lambda: wrap(rockets.Rockets(4), autoreset_mode=mode), steps=20)


@pytest.mark.parametrize(
    ("mode", "ticks"), [(SAME_STEP, [1, 0, 1]), (NEXT_STEP, [1, 2, 0]), (DISABLED, [1, 2, 1])]
)
def test_final_observations_and_info_in_each_mode(install, mode, ticks):
    envs = wrap(install().Rockets(2), autoreset_mode=mode)
    start = envs.reset(seed=0)[0]
    results = step_through(envs, THRUST, 3)
    assert [info["ticks"].tolist() for *_, info in results] == [
        [first, second] for first, second in zip(ticks, [1, 2, 3], strict=True)
    ]
    obs, reward, terminated, _, info = results[1]
    assert_same(info.get("final_obs", obs), start + THRUST + THRUST)
    assert (reward.tolist(), terminated.tolist()) == ([1, 0], [True, False])
    envs.close()
    assert envs.native.relaunch


def test_a_seed_with_a_mask_reaches_its_generator_for_that_reset_only(install):
    envs = wrap(install().Rockets(2))
    envs.reset(seed=0)
    before = envs.native.random.get_state()
    obs = envs.reset(seed=7, options={"reset_mask": [True, False]})[0]
    assert obs[0] == torch.rand(1, generator=torch.Generator().manual_seed(7))
    assert torch.equal(envs.native.random.get_state(), before)


def test_a_refused_reset_option_leaves_the_episodes_running(install):
    envs = wrap(install().Rockets(2))
    start = envs.reset()[0]
    with pytest.raises(ValueError, match="no reset options"):
        envs.reset(options={"fuel": 1})
    assert_same(envs.step(THRUST)[0], start + THRUST)


def test_a_plugins_own_time_limit_holds(install):
    adapter = ADAPTER.replace("self.num_envs = ", "self.wrapper_time_limit, self.num_envs = 2, ")
    envs = wrap(install(adapter).Rockets(2))
    envs.reset()
    assert [step[3].tolist() for step in step_through(envs, THRUST * 0, 2)] == [
        [False, False],
        [True, True],
    ]


def test_a_log_that_stays_in_info_is_reported_once(install):
    adapter = ADAPTER.replace("info = {", "info = {'log': self.log, ").replace(
        "        self.device =", "        self.log = {'fuel': 1.0}\n        self.device ="
    )
    envs = wrap(install(adapter).Rockets(2))
    envs.reset()
    logs = [info.get("log") for *_, info in step_through(envs, THRUST, 3)]
    assert logs == [{"fuel": 1.0}, None, None]


@pytest.mark.parametrize("name", ["rockets", "Rockets", "rockets.Rockets"])
def test_a_subclass_is_served_through_make_vec(install, task_id, name):
    rockets = install(entries=[f"{name} = rockets_adapter:RocketsAdapter"])

    class Task(rockets.Rockets):
        def __init__(self, num_envs):
            super().__init__(num_envs)

    gym.register(task_id, Task, max_episode_steps=2)
    register(task_id)
    envs = gym.make_vec(task_id, num_envs=2)
    envs.reset()
    assert step_through(envs, THRUST * 0, 2)[-1][3].tolist() == [True, True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("adapter", "words"),
    [
        ("import rocket_fuel", "failed to load.*rocket_fuel"),
        ("def broken(:", "failed to load.*SyntaxError"),
        ("RocketsAdapter = dict", "must be a subclass"),
    ],
)
def test_a_broken_plugin_is_named_and_harms_no_other_env(install, adapter, words):
    rockets = install(adapter)
    assert wrap(SameStepCounterEnv()).reset()
    assert "rockets_adapter" not in sys.modules
    with pytest.raises(UnsupportedError, match=f"'rockets = .*' of rockets-plugin0.*{words}"):
        wrap(rockets.Rockets(2))


def test_two_plugins_for_one_simulator_are_both_named(install):
    rockets = install(entries=[ENTRY, "rockets = other:Adapter"])
    with pytest.raises(UnsupportedError, match=r"rockets-plugin1 and .*rockets-plugin0"):
        wrap(rockets.Rockets(2))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ('self.device = "cpu"', "pass", "has no device"),
        ("arrived.float(), ", "", r"step\(\) must return \(observation, reward"),
        ("arrived.float()", "arrived.numpy()", "its reward as a ndarray"),
        ("launch(ids)\n        return self.native.height", "launch(ids); return ids[:1]", "all 2"),
    ],
)
def test_an_adapters_mistakes_are_named(install, right, wrong, words):
    def run(env):
        envs = wrap(env)
        envs.reset()
        envs.step(THRUST)

    with pytest.raises(UnsupportedError, match=f"RocketsAdapter.*{words}"):
        run(install(ADAPTER.replace(right, wrong)).Rockets(2))


FRAMES, ARRIVAL = 3, 8


class Altimeters:
    """Rows climb to ``ARRIVAL`` and show their last noisy heights. Any reset observes them all."""

    def __init__(self, count):
        self.random = torch.Generator()
        self.height, self.frames = torch.zeros(count), torch.zeros(count, FRAMES)
        self.is_new = torch.ones(count, dtype=torch.bool)

    def observe(self):
        frame = self.height + torch.rand(len(self.height), generator=self.random) / 2
        self.frames[:] = torch.cat([self.frames[:, 1:], frame[:, None]], dim=1)
        self.frames[self.is_new] = frame[self.is_new, None]
        self.is_new[:] = False
        return self.frames

    def launch(self, ids):
        self.height[ids], self.is_new[ids] = 0, True
        return self.observe()

    def tick(self, thrust):
        self.height += thrust
        return self.observe(), self.height >= ARRIVAL


class AltimetersAdapter(Simulator):
    num_envs, device = 4, "cpu"
    single_observation_space = gym.spaces.Box(0, 99, (FRAMES,))
    single_action_space = gym.spaces.Box(0, 9, ())

    def __init__(self, isolates, steps_ended_rows):
        super().__init__(Altimeters(self.num_envs))
        self.steps_ended_rows = steps_ended_rows
        if isolates:
            self.isolate_rows((self.native, "observe"))

    def reset(self, seed, options):
        return self.reset_rows(torch.arange(self.num_envs), options)

    def reset_rows(self, ids, options):
        return self.native.launch(ids), {}

    def step(self, actions):
        obs, arrived = self.native.tick(actions)
        return obs, actions, arrived, torch.zeros_like(arrived), {}

    def generators(self):
        return [self.native.random]


class Flight:
    """The oracle for one row. Heights are whole, so a frame's fraction is its noise."""

    def __init__(self, frames):
        self.height, self.frames = 0, frames.tolist()
        assert 0 < self.frames[0] < 0.5
        assert self.frames == [self.frames[0]] * FRAMES

    def climb(self, thrust, frames):
        self.height += thrust
        *older, newest = frames.tolist()
        assert older == self.frames[1:], "the history did not move on by one frame"
        assert 0 < newest - self.height < 0.5
        self.frames = [*older, newest]

    @property
    def has_arrived(self):
        return self.height >= ARRIVAL


def fly(envs, mode, resets_running_rows):
    thrusts = [1, 2, 3, 4]
    flights = [Flight(frames) for frames in envs.reset(seed=0)[0]]

    def reset(mask):
        obs = envs.reset(options={"reset_mask": mask})[0]
        for row, is_reset in enumerate(mask):
            flights[row] = Flight(obs[row]) if is_reset else flights[row]
            assert obs[row].tolist() == flights[row].frames

    for step in range(20):
        obs, _, terminated, _, info = envs.step(thrusts)
        for row, flight in enumerate(flights):
            is_filler = flight.has_arrived
            if not is_filler:
                flight.climb(thrusts[row], info.get("final_obs", obs)[row])
            if is_filler or (flight.has_arrived and mode is SAME_STEP):
                flights[row] = Flight(obs[row])
            assert terminated[row] == (flight.has_arrived and not is_filler)
        if mode is DISABLED:
            reset(terminated.tolist())
        if resets_running_rows and step % 3 == 0:
            reset([False, True, False, False])
            reset([False, False, True, False])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("steps_ended_rows", [False, True])
@pytest.mark.parametrize("resets_running_rows", [False, True])
def test_isolate_rows_keeps_running_rows_exact(mode, steps_ended_rows, resets_running_rows):
    envs = wrap(AltimetersAdapter(True, steps_ended_rows), autoreset_mode=mode)
    fly(envs, mode, resets_running_rows)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("steps_ended_rows", [False, True])
def test_without_isolate_rows_running_rows_get_extra_frames(mode, steps_ended_rows):
    envs = wrap(AltimetersAdapter(False, steps_ended_rows), autoreset_mode=mode)
    with pytest.raises(AssertionError, match="did not move on by one frame"):
        fly(envs, mode, resets_running_rows=False)
