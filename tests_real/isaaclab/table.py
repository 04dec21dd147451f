"""Writes the manual's table of features against modes: ``python -m tests_real.isaaclab.table``."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np

from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.tasks import ISAAC_ASSET_ROOT
from tests.helpers import DISABLED, MODES, SAME_STEP, as_numpy, rows_of
from tests_real.isaaclab import replay
from tests_real.isaaclab.exactness import STEPS, converted_run

TABLE = Path(__file__).parents[2] / "docs" / "simulators" / "isaaclab-features.txt"


def largest_error(pairs):
    return max(
        np.abs(np.asarray(one, dtype=float) - other).max(initial=0)
        for first, second in pairs
        for one, other in zip(tree_leaves(first), tree_leaves(second), strict=True)
    )


def final_error(env, mode, finals):
    """``finals`` has, for steps where rows end, those rows and the final observations."""
    oracle = replay.forked(lambda: replay.run_oracle(env, mode, STEPS, finals=finals))
    return largest_error(
        (rows_of(obs, rows), rows_of(oracle[step][4], rows)) for step, (rows, obs) in finals.items()
    )


def our_cell(case, env, mode):
    results = converted_run(env, mode)
    ended = [step for step, result in enumerate(results) if (result[2] | result[3]).any()]
    if mode is DISABLED and case.disabled_departs:
        ended = ended[:1]
    finals = {
        step: (
            results[step][2] | results[step][3],
            results[step][4].get("final_obs", results[step][0]),
        )
        for step in ended
    }
    error = final_error(env, mode, finals)
    return f"**wrong** ({error:.2g})" if error else "exact"


def run_with_isaac_labs_flag(env):
    replay.inner(env).cfg.compute_final_obs = True
    replay.start(env, env)
    outcomes, finals = [], {}
    for step in range(STEPS):
        result = env.step(replay.random_actions(env, step))
        outcomes.append(replay.outcome(result))
        if (rows := outcomes[-1][2] | outcomes[-1][3]).any():
            extras = result[4]
            agents = {name: extras[name]["final_obs"] for name in result[0] if name in extras}
            final = extras.get("final_obs", agents)
            finals[step] = rows, as_numpy(final)
    return outcomes, finals


def isaac_labs_cell(env):
    outcomes, finals = replay.forked(run_with_isaac_labs_flag, env)
    if not all(obs for _, obs in finals.values()):
        return "missing"
    unflagged = replay.forked(replay.run_bare, env, STEPS)
    disturbance = largest_error((a[0], b[0]) for a, b in zip(outcomes, unflagged, strict=True))
    if disturbance:  # The run is another one from then on, so only its first ending compares.
        finals = dict([next(iter(finals.items()))])
    errors = {"wrong": final_error(env, SAME_STEP, finals), "changes the run": disturbance}
    return ", ".join(f"{name} ({error:.2g})" for name, error in errors.items() if error) or "exact"


def main():
    os.environ["ISAACSIM_ASSET_ROOT"] = str(ISAAC_ASSET_ROOT)
    from tests_real.isaaclab.features import FEATURES, warm_up

    rows = [
        ["Task feature", "Same-Step", "Next-Step", "Disabled", "`compute_final_obs`"],
        ["---"] * 5,
    ]
    for name, case in FEATURES.items():
        warm_up(case)
        with closing(case.bare()) as env:
            rows.append(
                [name, *(our_cell(case, env, mode) for mode in MODES), isaac_labs_cell(env)]
            )
    TABLE.write_text("".join(f"| {' | '.join(row)} |\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main()
