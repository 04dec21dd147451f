"""MuJoCo Playground and Brax through this package, against their own training wrappers."""

from collections.abc import Iterator
from typing import Any

import jax
import torch
from brax import envs as brax_envs
from brax.envs.wrappers import training
from mujoco_playground import registry, wrapper
from torch.utils.dlpack import from_dlpack

from benchmarks.measure import Result, clock
from gymvec_compat import wrap
from gymvec_compat.simulators import BraxSimulator

_ROWS, _EPISODE_LENGTH, _ROUNDS = 1024, 1000, 20
#: Each task, and the steps in a round.
_TASKS = {"CartpoleBalance": 20, "hopper": 10, "CheetahRun": 3, "WalkerWalk": 1}


def run(device: str) -> Iterator[Result]:
    for task, steps in _TASKS.items():
        if task in registry.ALL_ENVS:
            env = registry.load(task, config_overrides={"impl": "jax"})
            own = wrapper.wrap_for_brax_training(env, _EPISODE_LENGTH)
        else:
            env = brax_envs.get_environment(task, backend="spring")
            own = training.wrap(env, _EPISODE_LENGTH)
        yield _compare(task, own, steps)


def _compare(task: str, own: Any, steps: int) -> Result:
    """Totals, not medians: the rare step that makes new starts has to count."""
    envs: Any = wrap(BraxSimulator(own, _ROWS))
    envs.reset(seed=0)
    state = jax.jit(own.reset)(jax.random.split(jax.random.PRNGKey(0), _ROWS))
    own_step = jax.jit(own.step)
    # Staggered, as in training, so that most steps end an episode.
    ages = torch.randperm(_ROWS, generator=torch.manual_seed(0)) % _EPISODE_LENGTH
    envs.episode_length_buf = ages
    state.info["steps"] = jax.numpy.asarray(ages.numpy(), float)

    seconds, endings = {"own": 0.0, "bridged": 0.0, "ours": 0.0}, 0
    for turn in range(-3, _ROUNDS):  # The first rounds compile.
        batch = torch.rand(steps, *envs.action_space.shape, device=envs.device) * 2 - 1
        own_batch = [jax.numpy.from_dlpack(each.clone()) for each in batch]
        start = clock()
        for actions in own_batch:
            state = own_step(state, actions)
        jax.block_until_ready(state)
        own_end = clock()
        for actions in batch:  # The least that a torch program has to do.
            state = own_step(state, jax.numpy.from_dlpack(actions))
            jax.tree.map(from_dlpack, (state.obs, state.reward, state.done, state.metrics))
        middle = clock()
        results = [envs.step(actions) for actions in batch]
        if turn < 0:
            envs.get_attr("state")  # compiles what puts a start into the state between steps
        else:
            seconds["own"] += own_end - start
            seconds["bridged"] += middle - own_end
            seconds["ours"] += clock() - middle
            endings += sum("final_obs" in result[4] for result in results)
    total = steps * _ROUNDS
    own_ms, bridged_ms, our_ms = (1e3 * each / total for each in seconds.values())
    detail = f"{own_ms:.1f} ms a step, {bridged_ms:.1f} with DLPack, {our_ms:.1f} converted"
    detail += f"; rows ended in {endings} of {total} steps"
    return Result(f"{task}, {_ROWS} envs", 100 * own_ms / our_ms, "% of its wrappers", detail)
