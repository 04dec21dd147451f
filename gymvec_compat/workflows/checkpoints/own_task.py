"""The task that a run trained on, rebuilt from its ``params/env.yaml`` and checked against that."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.workflows.checkpoints.assets import is_same_file, saved_asset_root
from gymvec_compat.workflows.checkpoints.differences import (
    CannotRebuild,
    Difference,
    Place,
    differences,
    settings_of,
    with_saved,
)
from gymvec_compat.workflows.checkpoints.files import Run
from gymvec_compat.workflows.checkpoints.trust import require_trust

STOCK = "stock"
_OR_STOCK = f"--task-from {STOCK} takes the task as it is registered, with any --override."


class OwnTask:
    """Call ``check_id``, ``configure`` and ``build``, in this order. Then ``notes`` is complete.

    Args:
        runs: Those of the checkpoints.
        choice: The user's: ``STOCK``, or the folder or a file of one of ``runs``.
        overrides: The user's, which win over a run's settings.
        trusted: The functions and files that a run may name.
        has_asset_root: Whether the user has said where Isaac Lab's assets are.
    """

    def __init__(
        self,
        runs: Iterable[Run],
        choice: str | None,
        overrides: Sequence[str],
        trusted: Collection[str],
        has_asset_root: bool,
    ) -> None:
        self._runs = list({run.folder: run for run in runs}.values())
        self._is_chosen, self._overrides = choice is not None, overrides
        self._trusted, self._has_asset_root = trusted, has_asset_root
        #: The run whose task is rebuilt, or ``None`` for the stock task.
        self.run = self._choose(choice)
        #: The places that are not compared: the user's, and those that the env fills in.
        self._free: list[Place] = [
            tuple(each.lstrip("+~").partition("=")[0].split(".")[1:])
            for each in overrides
            if each.lstrip("+~").startswith("env.")
        ]
        self._presets: dict[str, str] = {}
        self._settings: list[Difference] = []
        self._asset_roots: set[str] = set()
        #: What to tell the user, line by line.
        self.notes: list[str] = []

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The run's presets and values that differ from the stock task's, by their paths."""
        return self._presets | {each.name: each.saved for each in self._settings}

    def check_id(self, task_id: str, has_config: bool) -> None:
        """``has_config`` says whether it is a task whose runs save an ``env.yaml``."""
        self._id = task_id
        for run in [self.run] if self._is_chosen else self._runs:
            if run is None:
                continue
            if run.task not in (None, task_id):
                raise UnsupportedError(
                    f"{run.folder} was trained on {run.task}, not on {task_id}. Name that task. "
                    f"Or {_OR_STOCK}"
                )
            if has_config and run.env_cfg is None:
                raise UnsupportedError(
                    f"{run.folder} has no params/env.yaml, so the task of its checkpoint is "
                    f"unknown. Keep the checkpoint in its run's folder. Or {_OR_STOCK}"
                )
            if not has_config and run.env_cfg is not None:
                raise UnsupportedError(
                    f"{task_id} is no task of Isaac Lab or mjlab, so it cannot take the settings "
                    f"in {run.folder}. Name the run's task. Or {_OR_STOCK}"
                )

    def configure(self, load_cfg: Callable[[], Any], has_presets: bool) -> Any:
        """The config, with those of the run's settings that decide whether the task can start."""
        if self.run is None or self.run.env_cfg is None:
            return load_cfg()
        if has_presets:
            from gymvec_compat.workflows.checkpoints.presets import Presets

            presets = Presets(self.run.env_cfg)
            cfg, self._presets = presets.load(load_cfg), presets.of_the_run
            self._free += presets.overridden
        else:
            cfg = load_cfg()
        # A removed camera needs no renderer, and mjlab's tracking has no motion until it is told.
        found = self._differences(self.run, settings_of(cfg))
        early = [d for d in found if d.here == "" or (d.saved is None and isinstance(d.here, dict))]
        return self._apply(cfg, early)

    def build(self, make_envs: Callable[[Any], Any], cfg: Any) -> Any:
        """The env, once it is known to be each run's own or the one that the user chose."""
        with ExitStack() as on_error:
            if cfg is None or self.run is None:
                envs = make_envs(cfg)
            elif self.run.saves_built_config:
                envs, cfg = self._rebuild_as_built(self.run, make_envs, cfg)
            else:
                cfg = self._rebuild(self.run, cfg)
                envs = make_envs(cfg)
            on_error.callback(envs.close)
            if cfg is not None:
                self._note_settings()
            self._compare_others(envs, cfg)
            on_error.pop_all()
        self.notes += [
            f"Isaac Lab's assets are this machine's. In training they came from {root}."
            for root in sorted(self._asset_roots)
        ]
        return envs

    def _choose(self, choice: str | None) -> Run | None:
        if choice is None:
            # Only a run that saved its built config can show what the env fills in.
            return max(self._runs, key=lambda run: run.saves_built_config, default=None)
        if choice.strip().lower() == STOCK:
            return None
        path = Path(choice.strip()).expanduser().resolve()
        if found := [run for run in self._runs if path.is_relative_to(run.folder)]:
            return max(found, key=lambda run: len(run.folder.parts))
        raise ValueError(f"--task-from {choice} is neither {STOCK} nor the run of a --checkpoint.")

    def _rebuild(self, run: Run, cfg: Any) -> Any:
        while found := self._differences(run, settings_of(cfg)):
            cfg = self._apply(cfg, found)
        return cfg

    def _rebuild_as_built(self, run: Run, make: Callable[[Any], Any], cfg: Any) -> tuple[Any, Any]:
        """Such a run saved its settings mixed with what building the env wrote into the config.

        So the env is built, and is built again with whatever still differs.
        """
        last: tuple[Any, list[Difference]] = cfg, []
        while True:
            with ExitStack() as stack:
                envs = make(cfg)
                stack.callback(envs.close)
                built = _built_settings(envs)
                found = self._differences(run, built)
                # Where a setting had no effect, the env works the value out, as from num_envs.
                earlier, tried = last
                if derived := [each for each in tried if each in found]:
                    self._free += [each.place for each in derived]
                    self._settings = [each for each in self._settings if each not in tried]
                    cfg = self._apply(earlier, [each for each in tried if each not in derived])
                    found = [each for each in found if each not in derived]
                if not found:
                    stack.pop_all()
                    return envs, cfg
            # What the env writes may follow from the other settings, so those come first.
            given = settings_of(cfg)
            written = [each.place for each in differences(given, built)]
            untouched = [each for each in found if not each.is_within(written)]
            unset = [each.place for each in differences(given, run.env_cfg)]
            last = cfg, [each for each in found if not untouched and each.is_within(unset)]
            cfg = self._apply(cfg, untouched or found)

    def _apply(self, cfg: Any, found: list[Difference]) -> Any:
        assert self.run is not None
        file = self.run.folder / "params" / "env.yaml"
        done = [each.place for each in self._settings]
        failed = [each for each in found if each.place in done]
        for difference in found:
            if set(self._trusted).issuperset(difference.code_and_files()):
                try:
                    cfg = with_saved(cfg, difference)
                except (CannotRebuild, LookupError, TypeError):
                    failed.append(difference)
            elif isinstance(difference.saved, dict):  # A whole term, whose class is unknown.
                failed.append(difference)
        if failed:
            raise UnsupportedError(
                f"{self._id} cannot be given these settings of {file}:\n"
                f"{_listed(failed, 'here')}\n"
                "Use the task and the code that the run was trained with, or set them with "
                f"--override. Or {_OR_STOCK}"
            )
        if named := [each for each in found if each.code_and_files()]:
            names = [name for each in named for name in each.code_and_files()]
            where = f"In {', '.join(each.name for each in named)}, {file}"
            require_trust(names, self._trusted, where)
        self._settings += found
        return cfg

    def _differences(self, run: Run, settings: dict[str, Any]) -> list[Difference]:
        found = []
        for each in differences(settings, run.env_cfg):
            if each.is_within(self._free) or is_same_file(each):
                continue
            if self._has_asset_root and (root := saved_asset_root(each)):
                self._asset_roots.add(root)
            else:
                found.append(each)
        return found

    def _note_settings(self) -> None:
        lines = []
        for name in dict.fromkeys(self._presets.values()):
            first, *others = (path for path, each in self._presets.items() if each == name)
            lines.append(f"{first}{f' and {len(others)} more' * bool(others)}: the preset {name}")
        lines += [each.describe("stock") for each in self._settings]
        lines += [f"{each} (from --override)" for each in self._overrides]
        whose = f"the stock {self._id}" if self.run is None else f"that of {self.run.folder}"
        verdict = "These settings differ" if lines else "No setting differs"
        end = ":" if lines else "."
        self.notes.append(f"The task is {whose}. {verdict} from the stock task{end}")
        self.notes += [f"  {line}" for line in lines]

    def _compare_others(self, envs: Any, cfg: Any) -> None:
        for run in self._runs:
            if run is self.run:
                continue
            if run.task not in (None, self._id):
                self.notes.append(f"{run.folder} was trained on {run.task}, not on {self._id}.")
            elif cfg is not None and run.env_cfg is not None:
                settings = _built_settings(envs) if run.saves_built_config else settings_of(cfg)
                if not (found := self._differences(run, settings)):
                    continue
                if not self._is_chosen:
                    assert self.run is not None
                    raise UnsupportedError(
                        f"{run.folder} was trained on other settings than {self.run.folder}:\n"
                        f"{_listed(found, 'in the other')}\n"
                        f"Evaluate them apart, or name one run with --task-from. Or {_OR_STOCK}"
                    )
                self.notes.append(f"{run.folder} was trained with other settings:")
                self.notes += _listed(found, "here").splitlines()


def _built_settings(envs: Any) -> dict[str, Any]:
    envs.reset()  # The trainer's wrapper did, and a curriculum may write to the config then.
    return settings_of(describe(envs).source.cfg)


def _listed(found: list[Difference], here: str) -> str:
    lines = [f"  {each.describe(here)}" for each in found]
    return "\n".join(lines if len(lines) <= 20 else [*lines[:19], f"  and {len(lines) - 19} more"])
