"""What a task's own ``step`` is refused for. Each message names the cause, and what to add."""

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.own_step.changes import Changes, names_of
from gymvec_compat.simulators.reset_point.task import Task


def no_pass(task: Task) -> UnsupportedError:
    observe = task.profile.observe
    cause = (
        "builds its observation inline" if observe is None else f"does not call self.{observe}()"
    )
    return task.refusal(
        f"{cause}, so it cannot be observed around a reset",
        "Move that code into a method compute_observations(), which step() calls through self. If "
        "there is such a method already, name it: gymvec_compat.Profile(observe='...'). As it is, "
        "autoreset_mode='NextStep' is exact, without masked resets.",
    )


def two_passes(task: Task) -> UnsupportedError:
    return task.refusal(
        f"calls {task.profile.observe}() twice after its reset",
        "Make both calls in one method that returns the whole observation. "
        + task.advice("observe='...'", "the name of that method"),
    )


def other_arguments(task: Task) -> UnsupportedError:
    return task.refusal(
        f"called {task.profile.observe}() with other arguments than before, so its final "
        "observation was taken wrongly",
        "Have a method without arguments make that call. "
        + task.advice("observe='...'", "the name of that method"),
    )


def code_after_pass(task: Task, is_step: bool, where: str | None) -> UnsupportedError:
    values = where or "the values are the same so far, but may not stay so"
    method = task.step_method if is_step else task.full_reset_method
    return UnsupportedError(
        f"{method} changes the observation after {task.profile.observe}() has "
        f"made it ({values}), and a final or first observation of ours would lack that change. "
        + task.advice("postprocess=lambda obs: ...", "a function that makes the same change")
    )


def wrong_postprocess(task: Task, where: str) -> UnsupportedError:
    return task.refusal(
        f"returns another observation than Profile.postprocess gives: {where}",
        f"Make postprocess do all that step() does after {task.profile.observe}().",
    )


def code_before_pass(
    task: Task, between: Changes, read: list[str], where: str | None
) -> UnsupportedError:
    cause = _changes(task, read or names_of(between.places))
    if task.profile.after_reset is not None:
        return task.refusal(
            f"{cause} in another way than Profile.after_reset does: {where}",
            "Make after_reset do all that step() does there.",
        )
    values = f" ({where})" if where else ""
    return task.refusal(f"{cause}, and observing depends on that{values}", _declare_between(task))


def code_after_moved_reset(task: Task, names: list[str]) -> UnsupportedError:
    return UnsupportedError(
        f"{type(task.env).__name__} {_changes(task, names)}; see {task.step_method}. A reset that "
        f"step() does not make itself would leave that code out. {_declare_between(task)}"
    )


def code_after_pass_in_reset(task: Task, names: list[str]) -> UnsupportedError:
    return UnsupportedError(
        f"{task.full_reset_method} changes {', '.join(names)} after {task.profile.observe}(), "
        "and a masked reset of running rows, or with a seed, would leave that code out. "
        + task.advice("after_observe=lambda env: ...", "a function that runs it")
    )


def code_only_at_an_ending(task: Task, names: list[str]) -> UnsupportedError:
    return task.refusal(
        f"changes {', '.join(names)} after {task.profile.reset_rows}(), which its first step did "
        "not, and a masked reset would leave that code out",
        task.advice("after_reset=..., after_observe=...", "its code before and after the pass"),
    )


def shared_state(task: Task, field: str, names: list[str]) -> UnsupportedError:
    return UnsupportedError(
        f"Profile.{field} of {type(task.env).__name__} changes {', '.join(names)}, which all rows "
        "share, so it cannot run for some rows alone. Keep that in a tensor with a row for each "
        "env. Same-Step and Disabled need no such run, short of a time limit, a seed or a reset of "
        "running rows."
    )


def acts_on_ended_rows(task: Task, names: list[str]) -> UnsupportedError:
    reset = f"{task.profile.reset_rows}()"
    return task.refusal(
        f"changes {', '.join(names)} for the rows that ended, outside {reset}. That code would "
        "miss the rows that Next-Step resets a step later, or that max_episode_steps ends",
        f"Move it into {reset}, or use autoreset_mode='SameStep' with the task's own time limit.",
    )


def profile_reads_flags(task: Task, field: str) -> UnsupportedError:
    reset = f"{task.profile.reset_rows}()"
    return UnsupportedError(
        f"Profile.{field} of {type(task.native).__name__} reads the flags of the rows that ended. "
        "It also runs before their reset, for the final observation, and must not treat them as "
        f"reset then. Move the code that uses the flags out of {task.step_method} and the profile, "
        f"into {reset}."
    )


def no_first_observation(task: Task, rows: Rows) -> UnsupportedError:
    return task.refusal(
        f"gave no first observation of the rows {rows}",
        f"Have it call self.{task.profile.reset_rows}() in every step, and observe after that. "
        + task.advice("observe='...'", "the name of the method that observes, if there is one"),
    )


def unreset_rows(task: Task, rows: Rows) -> UnsupportedError:
    return task.refusal(
        f"did not call self.{task.profile.reset_rows}() for the rows {rows}, which ended",
        "If it never resets by itself, pass native_mode='Disabled', and if it does so one step "
        "later, native_mode='NextStep'. Otherwise name the method that resets them, with "
        "gymvec_compat.Profile(reset_rows='...'), or read its flags with Profile(step=...).",
    )


def unreported_rows(task: Task, rows: Rows) -> UnsupportedError:
    return task.refusal(
        f"resets rows {rows} without reporting them as terminated or truncated",
        "If it returns its flags in another form, read them with gymvec_compat.Profile(step=...). "
        "If it resets the rows that ended a step earlier, pass native_mode='NextStep'.",
    )


def _changes(task: Task, names: list[str]) -> str:
    profile = task.profile
    return f"changes {', '.join(names)} between {profile.reset_rows}() and {profile.observe}()"


def _declare_between(task: Task) -> str:
    return task.advice("after_reset=lambda env: ...", "a function that runs that code")
