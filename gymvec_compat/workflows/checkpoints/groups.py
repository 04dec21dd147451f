"""Which checkpoints are one experiment under several seeds."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from gymvec_compat.workflows.checkpoints.assets import is_same_file
from gymvec_compat.workflows.checkpoints.differences import differences
from gymvec_compat.workflows.checkpoints.files import Checkpoint

Groups: TypeAlias = dict[str, dict[str, int | None]]

#: In any trainer's files, these say where a run ran and what it was called, not what it learnt.
_OF_ONE_RUN = {
    *("seed", "created_at", "device", "device_name", "directory", "train_dir"),
    *("run_name", "experiment_name", "full_experiment_name"),
    "changes",  # Our sentences in run.json, which name the device.
}
#: rl_games puts the reward into a checkpoint's name.
_REWARD = re.compile(r"_rew_.*")


def group_by_seed(checkpoints: Mapping[str, Checkpoint]) -> tuple[Groups, list[str]]:
    """The groups, each named by what sets it apart, and notes for the user."""
    sets: list[dict[str, Checkpoint]] = []
    for name, each in checkpoints.items():
        if each.run.seed is not None and each.run.agent_cfg is not None:
            alike = (found for found in sets if not _unlike(each, _first(found)))
            if (found := next(alike, None)) is None:
                sets.append(found := {})
            found[name] = each
    groups: Groups = {}
    notes = []
    for found in sets:
        seeds = {name: each.run.seed for name, each in found.items()}
        if len(set(seeds.values())) == len(seeds):
            name = _name(_first(found), map(_first, sets))
            groups[f"{name} ({len(groups) + 1})" if name in groups else name] = seeds
        else:
            notes.append(
                f"Not grouped, since they repeat a seed: {', '.join(seeds)}. If they are "
                "independent runs, name them with --group."
            )
    return groups if any(len(each) > 1 for each in groups.values()) else {}, notes


def named_group(name: str, checkpoints: Mapping[str, Checkpoint]) -> dict[str, int | None]:
    folders = [each.run.folder for each in checkpoints.values()]
    if not folders:
        raise ValueError(f"--group {name} has no checkpoint. Pass --group NAME PATH PATH ...")
    if repeated := [each for each in folders if folders.count(each) > 1]:
        raise ValueError(
            f"--group {name} has several checkpoints of {repeated[0]}, which would count as "
            "independent runs. Name one checkpoint of each run."
        )
    return {policy: each.run.seed for policy, each in checkpoints.items()}


def _first(checkpoints: Mapping[str, Checkpoint]) -> Checkpoint:
    return next(iter(checkpoints.values()))


def _name(checkpoint: Checkpoint, others: Iterable[Checkpoint]) -> str:
    """For each of ``others``, a setting that sets ``checkpoint`` apart from it."""
    parts: list[str] = []
    for other in others:
        if (unlike := _unlike(checkpoint, other)) and not {*unlike} & {*parts}:
            parts.append(unlike[0])
    return " ".join(sorted(parts, key=lambda part: ("=" in part, part))) or checkpoint.library


def _unlike(one: Checkpoint, other: Checkpoint) -> list[str]:
    """Its trainer if that differs, or else each setting of ``one`` that does, as ``key=value``."""
    if one.library != other.library:
        return [one.library]
    found = [
        *differences(one.run.env_cfg, other.run.env_cfg),
        *differences(_training(one), _training(other)),
    ]
    return [
        f"{'.'.join(map(str, each.place[-2:]))}={each.here!s:.30}"
        for each in found
        if _OF_ONE_RUN.isdisjoint(each.place) and not is_same_file(each)
    ]


def _training(checkpoint: Checkpoint) -> dict[str, Any]:
    run = checkpoint.run
    scene = (run.env_cfg or {}).get("scene")
    return {
        "num_envs": scene.get("num_envs") if isinstance(scene, dict) else None,
        "run": run.manifest,
        "agent": run.agent_cfg,
        "checkpoint": _REWARD.sub("", checkpoint.path.stem),
    }
