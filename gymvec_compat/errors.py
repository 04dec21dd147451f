"""The exception and the warning that this package adds to Gymnasium's."""

import gymnasium as gym


class UnsupportedError(gym.error.Error):
    """What was asked cannot be done exactly. The message names the remedy."""


class ApproximationWarning(UserWarning):
    """One of the approximations allowed by ``approximate=`` is in use."""
