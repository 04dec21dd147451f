"""``wrap``: from an existing env to a correct vector env."""

from typing import Any, cast

from gymnasium.vector import VectorEnv
from typing_extensions import Unpack

from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.options import Options, WrapOptions, parse_options
from gymvec_compat.simulators.registry import adapt
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers.apply import apply_wrappers


def wrap(env: Any, **options: Unpack[WrapOptions]) -> ConvertedEnv:
    """Convert a batched env into a Gymnasium ``VectorEnv``. Closing the result closes ``env``.

    Args:
        env: An env of Isaac Lab, mjlab, UniLab, ManiSkill, EmbodiChain, Brax or MuJoCo Playground;
            a batched torch env in Isaac Lab's or legged_gym's style; any ``VectorEnv``; or a
            :class:`Simulator`.

    Keyword Args:
        autoreset_mode: ``"SameStep"`` (the default), ``"NextStep"`` or ``"Disabled"``.
        array_type: ``"torch"`` (the default) or ``"numpy"``.
        output_device: Where returned tensors live. By default, on the simulator's device.
        obs_group: One observation group to return instead of the dict.
        final_obs_format: ``"dense"`` (torch's default) or ``"object"`` (NumPy's).
        max_episode_steps: A further time limit, counted for each row.
        action_bounds: ``(low, high)``, declared in the action space; actions are clipped to it.
        wrappers: Callables applied in order to the vector env.
        native_mode: What ``env`` does when a row ends, if its metadata does not say.
        native_reset: ``"mask"`` declares that an unknown ``VectorEnv`` honours ``reset_mask``.
        approximate: The approximations allowed, from ``"commands"``, ``"interval_events"`` and
            ``"full_reset"``. By default none is.
        masked_resets: ``False`` promises that no ``reset_mask`` will come, which saves time.
        profile: A :class:`Profile` that says how the task's ``step`` is built. Its fields replace
            those of the task's attribute ``gymvec_profile``.

    Returns:
        A :class:`ConvertedEnv`, or the last of ``wrappers`` with that as its ``unwrapped``. Both
        are typed alike, since this package's wrappers forward the attributes of the task.

    Raises:
        UnsupportedError: The conversion cannot be exact. The message names the remedy.

    Example:
        >>> import gymnasium as gym, gymvec_compat
        >>> envs = gymvec_compat.wrap(gym.make_vec("CartPole-v1", 2, "sync"), max_episode_steps=1)
        >>> obs, info = envs.reset(seed=0)
        >>> obs, reward, terminated, truncated, info = envs.step([0, 1])
        >>> truncated, info["final_obs"].shape
        (tensor([True, True]), torch.Size([2, 4]))
    """
    return cast(ConvertedEnv, convert(env, parse_options(options)))


@outside_inference_mode
def convert(env: Any, options: Options) -> VectorEnv[Any, Any, Any]:
    return apply_wrappers(ConvertedEnv(adapt(env, options), options), options.wrappers)
