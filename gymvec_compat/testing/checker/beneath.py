"""Expected values from what lies beneath: a ``SyncVectorEnv``'s sub-envs, and the wrappers' env."""

import copy
from typing import Any

import numpy as np

from gymvec_compat.arrays.info import without_finals
from gymvec_compat.testing.checker.batches import leaves, like, to_array, unflatten
from gymvec_compat.testing.checker.calls import Call
from gymvec_compat.testing.checker.subject import Subject, chosen_endings
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation


def check_sub_envs(subject: Subject, calls: list[Call], method: str) -> bool:
    """Compare first observations with the sub-envs' ``reset``, or final ones with their ``step``.

    Returns whether there are sub-envs, whose observations the env passes on unchanged.
    """
    try:
        if not calls[0].sub_envs or _sub_env_difference(subject, calls[0], "reset"):
            return False
    except (KeyError, ValueError, TypeError):
        return False
    for call in calls:
        if call.is_step and (violation := _sub_env_difference(subject, call, method)):
            raise violation
    return True


def _sub_env_difference(subject: Subject, call: Call, method: str) -> Violation | None:
    got, rows = (call.obs, call.started) if method == "reset" else (call.final, call.ended)
    what, expected = (
        f"The observation is not the one from the sub-env's {method}()",
        copy.deepcopy(got),
    )
    objects = subject.baseline.reader.objects
    for row in np.flatnonzero(rows) if got else ():
        if method not in call.sub_envs[row]:
            return Violation("A sub-env was not reset, or was stepped since", call.step, row)
        for path, leaf in leaves(call.sub_envs[row][method], objects):
            expected[path][row] = leaf if path in objects else to_array(leaf)
    return subject.compare(what, call.step, expected, got)


def check_wrapped_finals(subject: Subject) -> None:
    """Tell the wrappers that an episode went on, and see what they make of its last step."""

    def hide_the_ending(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        obs, reward, *flags, info = result
        flags = [like(flag, np.zeros_like(call.ended)) for flag in flags]
        return unflatten(obs, call.final), reward, *flags, without_finals(info)

    what = "The wrappers do not treat the final observation as they would the step's own"
    endings = [call for call in subject.endings if call.final and call.inner and call.inner.final]
    for call in chosen_endings(endings):
        with subject.run(call.step - 1) as run:
            run.spies.intercept = hide_the_ending
            went_on = run.advance()
        if violation := subject.compare(what, call.step, went_on.obs, call.final, call.ended):
            require_separate_rows(subject, and_no_draws=True)
            subject.fail_on(violation)


def require_separate_rows(subject: Subject, and_no_draws: bool = False) -> None:
    """A wrapper may keep statistics over all rows, with no switch to freeze them, or add noise."""

    def shift_first_row(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        if and_no_draws:
            run.generators.pin("other draws")
        obs, reward = copy.deepcopy(call.obs), call.outcome["reward"].copy()
        for array in (*obs.values(), reward):
            if array.dtype.kind == "f":
                array[0] += 1
        return unflatten(result[0], obs), like(result[1], reward), *result[2:]

    if not subject.is_wrapped:
        return
    others = np.arange(subject.num_envs) > 0
    with subject.run() as run:
        run.spies.intercept = shift_first_row
        for expected in subject.steps[:4]:
            if subject.compare("", 0, expected.values, run.advance().values, others):
                cause = "other rows" + " or on random draws" * and_no_draws
                raise NotExercised(f"What the wrappers give for a row depends on {cause}")
