"""A network for the camera images of simulators, which SB3 does not take for images."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import needs_extra

with needs_extra("sb3"):
    from stable_baselines3.common.torch_layers import NatureCNN


class ChannelsLastCNN(NatureCNN):  # type: ignore[misc]
    """``CnnPolicy``'s network, for float images of shape (height, width, channels).

    Example:
        >>> import stable_baselines3 as sb3
        >>> from gymvec_compat import testing, trainers
        >>> task = testing.CounterTask(observation_space=spaces.Box(0.0, 9.0, (36, 36, 3)))
        >>> env = trainers.to_sb3(testing.SameStepCounterEnv(task))
        >>> cnn = {"features_extractor_class": ChannelsLastCNN}
        >>> sb3.PPO("CnnPolicy", env, n_steps=64, policy_kwargs=cnn).learn(1).num_timesteps
        192
    """

    def __init__(self, observation_space: Any, features_dim: int = 512) -> None:
        shape: Any = observation_space.shape or ()
        if len(shape) != 3 or observation_space.dtype.kind != "f":
            raise UnsupportedError(
                f"ChannelsLastCNN takes one float image, not {observation_space}. SB3 handles "
                "uint8 images itself, so leave it out for those."
            )
        channels_first = spaces.Box(-np.inf, np.inf, (shape[2], *shape[:2]))
        super().__init__(channels_first, features_dim, normalized_image=True)

    def forward(self, observations: torch.Tensor) -> Any:
        return super().forward(observations.movedim(-1, 1))
