"""Where a simulator keeps things, and refusing a version whose private parts have moved."""

import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.core.reset_arguments import Seed, check_seed_limit, refuse_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hook, do_nothing
from gymvec_compat.state.isolation import RowIsolation

#: A manager replaces a class in a term's config by its instance, which is where state lives.
CONFIG_LINKS = ("func", "noise")


def instances(terms: Iterable[Any]) -> list[Any]:
    """The terms that are not plain functions."""
    return [term for term in terms if hasattr(term, "__dict__") and not hasattr(term, "__code__")]


def derives_from(cls: type, package: str, name: str) -> bool:
    """Whether ``cls`` has the class ``name`` of ``package`` among its bases, with no import."""
    return any(_is_class(base, package, name) for base in cls.__mro__)


def _is_class(cls: type, package: str, name: str) -> bool:
    return cls.__name__ == name and cls.__module__.split(".")[0] == package


@dataclass(frozen=True)
class Layout:
    """Where a simulator keeps things, in the versions that its adapter was tested on."""

    name: str
    #: The name under which it is both installed and imported.
    package: str
    tested: tuple[str, ...]
    #: The class that all its envs derive from.
    base_class: str
    #: The modules of objects that front the engine, and so hold none of a task's own state.
    engine_modules: tuple[str, ...]
    #: Attributes of the env that the simulator looks after itself, beside its managers.
    own_attributes: tuple[str, ...] = ()
    #: Those of them, and the managers, that describe the running episode.
    episode_attributes: tuple[str, ...] = ()
    #: Those that hold history, delays and generators, which its reset looks after.
    observing_attributes: tuple[str, ...] = ("observation_manager",)
    #: Whether the simulator passes a reset's ``options`` on to the task.
    takes_options: bool = False
    #: Seeds must be below this. Most simulators give them to NumPy's legacy generator.
    seed_limit: int = 2**32

    def matches(self, cls: type) -> bool:
        return derives_from(cls, self.package, self.base_class)

    def scope(self, env: Any, terms: Iterable[Any] = (), shown: Iterable[str] = ()) -> Scope:
        """The task's attributes, ``terms``, and those of the simulator's that are ``shown``."""
        managers = (name for name in vars(env) if name.endswith("_manager"))
        hidden = {*managers, *self.own_attributes}.difference(shown)
        return Scope([env, *instances(terms)], (), self.engine_modules, CONFIG_LINKS, hidden)

    def isolation(
        self,
        env: Any,
        passes: Iterable[tuple[Any, str]],
        terms: Iterable[Any] = (),
        command_terms: Sequence[Any] = (),
        episodes: Scope | None = None,
    ) -> RowIsolation:
        """For ``env``, whose observation ``terms`` may hold state."""
        terms = list(terms)
        return RowIsolation(
            self.name,
            int(env.num_envs),
            resolve_device(env.device),
            passes,
            observing=self.scope(env, terms),
            all_observing=self.scope(env, terms, self.observing_attributes),
            episodes=episodes or self.scope(env, terms, self.episode_attributes),
            commands=self.scope(env, command_terms) if command_terms else None,
        )

    def check_reset(self, seed: Seed, options: dict[str, Any]) -> None:
        if not self.takes_options:
            refuse_options(self.name, options)
        check_seed_limit(self.name, seed, self.seed_limit)

    def require(self, env: Any, attributes: Iterable[str]) -> None:
        """``env`` must have each dotted attribute."""
        for path in attributes:
            try:
                operator.attrgetter(path)(env)
            except AttributeError:
                raise self.refusal(env, f"has no {path}") from None

    def require_own_step(self, env: Any) -> None:
        """A step that does not behave as the tested one does is refused when a row first ends."""
        base: Any = next(filter(self._is_base_class, type(env).__mro__))
        module = str(getattr(getattr(base, "step", None), "__module__", ""))
        if module.split(".")[0] != self.package:
            raise self.refusal(env, "has no step() that uses the simulator's own")

    def refusal(self, env: Any, fault: str) -> UnsupportedError:
        version = self.tested[-1]
        try:
            package = metadata.distribution(self.package)
            in_use = Path(sys.modules[self.package].__file__ or "").parent
            found = f"{package.version} is installed"
            if not in_use.is_relative_to(str(package.locate_file(""))):
                found += f", but Python imports another copy, from {in_use}"
        except (metadata.PackageNotFoundError, KeyError):
            found = "the version in use is unknown"
        return UnsupportedError(
            f"{type(env).__name__} {fault}, which the adapter relies on. It was tested on "
            f"{self.name} {' and '.join(self.tested)}, and {found}. If the env has been closed, "
            f"make a new one; otherwise run on {self.package}=={version}."
        )

    def _is_base_class(self, cls: type) -> bool:
        return _is_class(cls, self.package, self.base_class)


class CountedTask:
    """A task whose step counters are called ``elapsed_steps``. ``step_dt`` is its name for that."""

    def __init__(self, env: Any, limit: int | None, step_dt: str) -> None:
        self._env, self._step_dt = env, step_dt
        if limit is not None:
            self.max_episode_length = limit

    @property
    def cfg(self) -> Any:
        return self._env.cfg

    @property
    def step_dt(self) -> float:
        return float(getattr(self._env, self._step_dt))

    @property
    def episode_length_buf(self) -> torch.Tensor:
        counters: torch.Tensor = self._env.elapsed_steps
        return counters


# What follows serves Isaac Lab's managers, which mjlab and UniLab took over.

MANAGER_ATTRIBUTES = (
    "episode_length_buf",
    "observation_manager.get_term_cfg",
    "observation_manager._group_obs_class_instances",
    "command_manager.active_terms",
    "curriculum_manager.compute",
    "recorder_manager.record_pre_reset",
)
#: What a filler step changes, and a reset logs or reads.
EPISODE_ATTRIBUTES = (
    *("action_manager", "command_manager", "event_manager"),
    *("metrics_manager", "reward_manager", "termination_manager"),
)


def observation_terms(env: Any) -> Iterator[Any]:
    """The terms and their noise models. History and delay look after the other rows themselves."""
    manager = env.observation_manager
    for group, names in manager.active_terms.items():
        yield from (manager.get_term_cfg(group, name).func for name in names)
    for noise_models in manager._group_obs_class_instances.values():
        yield from noise_models.values()


def command_terms(env: Any) -> list[Any]:
    return [env.command_manager.get_term(name) for name in env.command_manager.active_terms]


def end_episodes(env: Any, ids: torch.Tensor) -> list[Hook]:
    """Show the recorder and the curriculum how rows ended, before a filler step moves them.

    Returns the hooks that keep the reset after that step from showing them again.
    """
    env.recorder_manager.record_pre_reset(ids.clone())
    env.curriculum_manager.compute(ids.clone())
    return [
        (env.recorder_manager, "record_pre_reset", do_nothing),
        (env.curriculum_manager, "compute", do_nothing),
    ]
