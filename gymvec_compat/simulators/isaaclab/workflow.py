"""What differs between Isaac Lab's kinds of env: where they keep things, and what they call."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hook
from gymvec_compat.state.observer import Observer

TESTED_VERSIONS = "2.3.2 and 3.0.0"


def is_isaac_code(definition: Any) -> bool:
    """Whether a class or method is part of Isaac Lab's own envs, rather than of a task."""
    # A decorator borrows its function's ``__module__``, but not its globals.
    names = getattr(definition, "__globals__", None)
    module = getattr(definition, "__module__", "") if names is None else names.get("__name__")
    return str(module).startswith("isaaclab.envs.")


class Workflow(ABC):
    """``outer`` is the env that the user gave. ``env`` is the one that resets and observes."""

    #: The attributes of ``env`` that its ``step`` returns, and that we read after its reset.
    outcome_names: tuple[str, ...] = ("reward_buf",)
    #: The others that it returns as flags.
    flag_names: tuple[str, ...] = ("reset_terminated", "reset_time_outs")
    #: The dtype of the ids with which ``env`` calls its own ``_reset_idx``.
    id_dtype = torch.int32
    #: Whether ``step`` returns the very thing that the hooked observation method returns.
    returns_pass_output = True
    #: The task's ``Commands``, if it has any.
    commands: Any = None

    def __init__(self, env: Any, outer: Any = None) -> None:
        self.env = env
        self.outer = env if outer is None else outer
        needed = ("_reset_idx", "episode_length_buf", "extras", "scene", "sim")
        if missing := [name for name in needed if not hasattr(env, name)]:
            raise UnsupportedError(
                f"This Isaac Lab env lacks {', '.join(missing)}. Use a version that gymvec-compat "
                f"is tested with: {TESTED_VERSIONS}."
            )
        #: Whether a pass now would be the one with which ``step`` ends.
        self.has_reached_pass: Callable[[], bool] = lambda: False
        #: What the env last passed to ``_reset_idx`` beside the rows.
        self.reset_arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
        if not hasattr(env.sim, "consume_reset_request"):
            self.id_dtype = torch.int64  # Isaac Lab 2

    @abstractmethod
    def declared_spaces(self) -> tuple[Space | None, Space]:
        """The observation and action spaces of one row, as far as they can be trusted."""

    @abstractmethod
    def reward_method(self) -> tuple[Any, str]:
        """The last method that ``step`` calls before it reads ``reset_buf``."""

    @abstractmethod
    def find_pass(self) -> None:
        """Look up the method that observes. A user can replace it at any time."""

    @abstractmethod
    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        """A hook that sends the observation pass of ``step`` and ``reset`` through ``run_pass``."""

    @abstractmethod
    def observe(self) -> Tree:
        """Run the observation pass as ``step`` does, and return what ``step`` would."""

    def has_custom_step(self) -> bool:
        """Asked at each step, since a method can be replaced at any time."""
        step = self.env.step
        reset_due_rows = getattr(self.env, "_reset_envs_from_buffer", step)
        return not (is_isaac_code(step) and is_isaac_code(reset_due_rows))

    def declare_pass(self) -> State | None:
        """All that the next observation pass writes to, if that is known."""
        return None

    def acts_on_reset_ids(self) -> bool:
        """Whether the stock ``step`` does more for the rows of ``reset_buf`` than reset them."""
        return self._renders_after_reset() > 0

    def last_method_before_own_final_obs(self) -> tuple[Any, str] | None:
        """What ``step`` calls between its rewards and the pass of ``cfg.compute_final_obs``."""
        return None

    def give_own_final_obs(self, obs: Tree) -> None:
        """Put ``obs`` where ``cfg.compute_final_obs`` would, for a task that reads it."""
        self.env.extras["final_obs"] = obs

    def check_reset_route(self, observer: Observer) -> None:  # noqa: B027
        """Refuse now if ``step`` can be seen to reset rows without ``_reset_idx``."""

    def warm_ups(self) -> list[Callable[[], Any]]:
        """Calls that may let a task observe before its first reset, the gentlest first."""
        env = self.env
        ids = torch.arange(env.num_envs, dtype=self.id_dtype, device=env.device)
        return [lambda: None, lambda: env._get_dones(), lambda: env._reset_idx(ids)]

    def native_actions(self, actions: Tree) -> Tree:
        return column_for_discrete(self.outer.single_action_space, actions)

    def flags(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.env.reset_terminated, self.env.reset_time_outs

    def raise_flags(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        """Show the task the flags that we have added, for its logs."""
        self.env.reset_terminated |= terminated
        self.env.reset_time_outs |= truncated

    def outcome(
        self, reward: Any, terminated: Any, truncated: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """One reward and two flags for each row, from what ``step`` returned."""
        return reward, terminated, truncated

    def add_info(self, info: Info, plan: ResetPlan) -> None:  # noqa: B027
        """Add this step's own entries."""

    def watches_episode_end(self) -> bool:
        """Whether :meth:`end_episodes` does anything."""
        return False

    def end_episodes(self, ids: torch.Tensor) -> list[Hook]:
        """Do now the part of a reset that reads the episode's last state, before a filler step.

        Returns the hooks that keep the step from doing it again.
        """
        return []

    def reset_between_steps(self, ids: torch.Tensor) -> None:
        """Reset as ``step`` does. ``reset`` would also run every row's actuator models again."""
        env, (args, kwargs) = self.env, self.reset_arguments
        env._reset_idx(ids, *args, **kwargs)
        env.sim.forward()
        self.outdate_images()
        for _ in range(self._renders_after_reset()):
            env.sim.render()

    def _renders_after_reset(self) -> int:
        env = self.env
        # Up to 2.3.0 there was only the switch.
        once = int(getattr(env.cfg, "rerender_on_reset", False))
        if not (count := getattr(env.cfg, "num_rerenders_on_reset", once)):
            return 0
        has_rtx = getattr(env.sim, "has_rtx_sensors", lambda: getattr(env, "has_rtx_sensors", 0))
        return count if has_rtx() else 0

    def outdate_images(self) -> None:
        """RTX draws once for each physics step and generation, and a pass has used that up."""
        sim = self.env.sim
        if self.env.scene.sensors and hasattr(sim, "_render_generation"):
            sim._render_generation += 1

    def catch_up(self, rows: Rows) -> None:  # noqa: B027
        """Give late-reset ``rows`` the command update that follows a reset inside ``step``."""


def column_for_discrete(space: Space, actions: Tree) -> Tree:
    """Isaac Lab's tasks take a Discrete action as a column, of shape ``(N, 1)``."""
    if type(space) is spaces.Box:
        return actions
    if isinstance(space, spaces.Dict):
        return {key: column_for_discrete(sub, actions[key]) for key, sub in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(column_for_discrete, space, actions))
    return actions.unsqueeze(1) if isinstance(space, spaces.Discrete) else actions
