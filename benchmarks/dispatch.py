"""Isaac Lab's robot tasks with the physics taken out: a stand-in for their step on a GPU."""

from collections.abc import Iterator

from benchmarks.floors import Go2Floors
from benchmarks.isaac_tasks import GO2, with_history, without_physics, zero_actions
from benchmarks.measure import Result
from benchmarks.staggered import bare, compare, conversions
from gymvec_compat.state.hooks import do_nothing


def run(device: str) -> Iterator[Result]:
    for work, task, configure in (
        ("Go2", GO2, do_nothing),
        ("Reach", "Isaac-Reach-Franka", do_nothing),
        ("Go2 with history", GO2, with_history),
    ):
        with without_physics(task, device, configure) as env:
            actions = zero_actions(env)
            own = {"bare": bare(env, actions), "flag": bare(env, actions, compute_final_obs=True)}
            own |= Go2Floors(env, actions).drivers() if work == "Go2" else {}
            yield from compare(work, env, own | conversions(env, actions))
