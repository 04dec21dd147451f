"""``evaluate``: check the request, play each policy's episodes, and merge them into a report."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.evaluation.batch import Batch, held_curriculum
from gymvec_compat.evaluation.episodes import EndingReader, EpisodeEnd, Rollout
from gymvec_compat.evaluation.files import check_writable, place_for
from gymvec_compat.evaluation.interrupts import Interrupts
from gymvec_compat.evaluation.policies import Actor, named_policies, own_memory
from gymvec_compat.evaluation.provenance import provenance_of
from gymvec_compat.evaluation.ranks import Ranks, join_ranks
from gymvec_compat.evaluation.report import Report
from gymvec_compat.evaluation.report_format import plain
from gymvec_compat.evaluation.scenarios import Scenario, parse_workload
from gymvec_compat.evaluation.summaries import Episode


def evaluate(
    envs: Any,
    policy: Any,
    episodes: int | None = None,
    *,
    scenarios: Iterable[Scenario] | None = None,
    replicas: int | None = None,
    max_steps: int | None = None,
    seed: int | None = None,
    success: str | Callable[[EpisodeEnd], Any] | None = None,
    info_keys: Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    share: bool = True,
    success_when: str = "end",
    groups: Mapping[str, Mapping[str, int | None] | list[str]] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> Report:
    """Run a policy on the whole batch, and count every episode that it starts.

    Normalisers are frozen meanwhile, and returns are from beneath ``NormalizeReward``. Reset the
    env afterwards: if its episode lengths were staggered, an unseeded reset keeps them so.

    Ctrl-C returns the finished episodes as an incomplete report. An exception is raised again,
    with that report as its attribute ``report``. Either way it is written to ``out``, or beside
    it if a file is there already.

    Args:
        envs: A ``VectorEnv`` in any mode, or an env that ``wrap`` accepts. It is left open.
        policy: A callable from a batch of observations to a batch of actions, a
            Stable-Baselines3 model or ``"random"``; or a dict of those, to compare them. If it
            has a method ``reset(mask)``, that is told of the rows whose episodes start.
        episodes: How many episodes to run. Pass this or ``scenarios``.
        scenarios: The ways in which episodes start.
        replicas: How many episodes to run of each scenario. By default, one.
        max_steps: An episode that is still running after this many steps is marked truncated.
        seed: Seeds the first reset, so that a run can be repeated at the same batch size.
        success: A key of the last step's info, or a function of an :class:`EpisodeEnd`.
        info_keys: Entries of the last step's info to keep with each episode.
        out: Where to save the report. It is checked before anything runs.
        progress: Whether to show a progress bar. By default, only on a terminal.
        share: Under ``torchrun``, whether the ranks share the episodes. Then all must make this
            call, and all get the whole report.
        success_when: ``"end"`` judges an episode by its last step, ``"any"`` by every step.
        groups: Names for sets of policies whose training differed only by seed, to get intervals
            over runs. Each is ``{policy: seed}``, or a list of policies if seeds are unknown.
        provenance: Entries to add to the report's own, such as a commit or a checkpoint's path.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, obs_group="policy")
        >>> report = evaluate(envs, lambda obs: obs[:, 2:3].sign(), episodes=8, max_steps=3)
        >>> report, report.summary().length.mean
        (<Report of 8 of 8 episodes>, 3.0)
    """
    workload = parse_workload(episodes, scenarios, replicas, max_steps)
    seed = parse_single_seed(seed)
    batch = Batch(envs)
    read_endings = EndingReader(batch, success, success_when, info_keys)
    interrupts = Interrupts()
    with interrupts.handled(), join_ranks(share) as ranks:
        seed = ranks.own_seed(seed, batch.num_envs)
        policies = named_policies(policy, batch, seed)
        path = _writable_on_first_rank(ranks, out)
        starts = [vars(each) for each in workload.scenarios]
        judged = {"success": success, "success_when": success_when}
        about = provenance_of(batch, seed=seed, ranks=ranks.count, scenarios=starts, **judged)
        report = Report(
            policies=tuple(policies),
            scenarios=tuple(each.name for each in workload.scenarios),
            replicas=workload.replicas,
            max_steps=workload.max_steps,
            groups=cast(Any, groups or {}),
            provenance=about | plain(provenance or {}),
            episodes=[],
        )
        requests = ranks.gather((report, [each.seed for each in workload.scenarios]))
        if any(request != requests[0] for request in requests):
            raise ValueError(
                "The ranks were given different policy names, scenarios, counts or max_steps. Give "
                "each the whole list, or pass share=False for a report on each rank."
            )

        jobs = np.arange(ranks.rank, len(workload), ranks.count)
        rollout = Rollout(batch, workload, read_endings)
        failure: BaseException | None = None
        try:
            bar = _progress_bar(len(jobs) * len(policies), progress if ranks.rank == 0 else False)
            with (
                batch.borrowed(is_seeded=seed is not None),
                held_curriculum(batch.envs) if len(policies) > 1 else nullcontext(),
                bar as advance,
            ):
                for name, each in policies.items() if len(jobs) else ():
                    with own_memory(each):
                        rollout.play(Actor(name, each, batch), jobs, seed, advance)
                interrupts.ignores_one = True
        except (Exception, KeyboardInterrupt) as error:
            failure, interrupts.ignores_one = error, True
        report, failed_rank = _merge(ranks, report, rollout.episodes, failure)

        if failed_rank is not None and failure is None:
            failure = RuntimeError(f"Rank {failed_rank} failed, so the report is incomplete.")
        was_success_seen = any(ranks.gather(read_endings.was_success_seen))
        if report.complete and failure is None and not was_success_seen:
            # Every verdict is in doubt, so none is kept.
            failure = read_endings.no_such_success()
            report = replace(report, episodes=[replace(e, success=None) for e in report.episodes])
        # A run that failed at once must not replace an earlier report with an empty one.
        if path is not None and report.episodes:
            try:
                report.save(place_for(path, report.complete))
            except OSError as error:
                failure = failure if isinstance(failure, Exception) else error
    if isinstance(failure, Exception):
        with suppress(AttributeError):
            failure.report = report  # type: ignore[attr-defined]
        raise failure
    if not report.complete:
        warnings.warn(f"The evaluation was interrupted. {report._warnings()[0]}", stacklevel=2)
    read_endings.warn_of_unseen_keys()
    return report


def _writable_on_first_rank(ranks: Ranks, out: Any) -> Path | None:
    """Every rank hears of a refusal, so that none is left waiting for the first."""
    path, refusal = None, None
    try:
        path = check_writable(out) if out is not None and ranks.rank == 0 else None
    except (OSError, TypeError) as error:
        refusal = error
    if refusal := ranks.gather(refusal)[0]:
        raise refusal
    return path


def _merge(
    ranks: Ranks, empty: Report, own: list[Episode], failure: BaseException | None
) -> tuple[Report, int | None]:
    """All ranks' episodes in order, and the first rank that met an exception, if one did."""
    cause = None if failure is None else f"{type(failure).__name__}: {failure}".removesuffix(": ")
    parts, causes, failed = zip(
        *ranks.gather((own, cause, isinstance(failure, Exception))), strict=True
    )
    episodes = [episode for part in parts for episode in part]
    report = replace(empty, episodes=episodes, stopped_by=next(filter(None, causes), None))
    return report, failed.index(True) if any(failed) else None


@contextmanager
def _progress_bar(total: int, shown: bool | None) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if shown is None else shown):
        yield lambda count: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task("Episodes", total=total)
        yield lambda count: bar.advance(task, count)
