"""The final observation of a task's own ``step``, whose calls of its pass have to be learnt."""

import functools

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.simulators.reset_point.calls import PassCall
from gymvec_compat.simulators.reset_point.own_step import refusals
from gymvec_compat.simulators.reset_point.own_step.watch import Watch
from gymvec_compat.simulators.reset_point.task import Task


class Looks:
    """The looks of one step: one for each way in which it may go on to call its pass."""

    def __init__(self, task: Task, watch: Watch) -> None:
        self._task, self._watch, self._passes = task, watch, watch.passes
        self._looks: list[tuple[PassCall, Tree, Info]] = []
        #: What a pass of the env's own gave just before the reset, if there was one.
        self._own_final_obs: Tree = None
        #: Whether only a step with a reset makes that pass.
        self._is_for_final_obs = False

    def take(self, ended: Rows | None, call: PassCall | None = None) -> None:
        """Just before a reset. Given its ``call``, the step has already come as far as its pass."""
        task, profile, passes = self._task, self._task.profile, self._passes
        calls = passes.expected if call is None else [call]

        def observe(each: PassCall) -> Tree:
            if call is None and profile.after_reset is not None:
                self._watch.run_declared("after_reset", task.env)
            obs = task.observe(each)
            return self._watch.run_declared("postprocess", obs) if profile.postprocess else obs

        if ended is None and passes.count:
            # The env may have taken the final observation itself, and a look would advance it.
            is_extra = passes.usual_count is not None and passes.count >= passes.usual_count
            is_alike = profile.after_reset is None and passes.is_like_last(calls[0])
            self._own_final_obs = self._watch.last_observation()
            self._is_for_final_obs = is_extra and is_alike
        for each in calls:
            self._looks.append((each, *task.look(ended, functools.partial(observe, each))))

    def final(self, ended: Rows | None) -> tuple[Tree, Info]:
        """After the step: the look that called the pass as it did, for ``ended`` if given."""
        looks = [each for each in self._looks if self._passes.is_like_last(each[0])]
        if not looks:
            raise refusals.other_arguments(self._task)
        (_, obs, info), watch = looks[0], self._watch
        prefers_own = self._is_for_final_obs or not watch.has_observed_since_reset
        if self._own_final_obs is not None and prefers_own:
            obs = self._own_final_obs
        obs = obs if ended is None else take_rows(obs, ended.ids)
        return obs if self._task.profile.postprocess else watch.postprocess(obs), info
