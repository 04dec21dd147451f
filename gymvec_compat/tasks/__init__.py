"""What the demo runs on: a cart-pole in pure torch, and stand-in assets for Isaac Lab's."""

from pathlib import Path

__all__ = ["ISAAC_ASSET_ROOT"]

CARTPOLE_ID = "GymvecCompat/Cartpole-v0"

#: A value for ``ISAACSIM_ASSET_ROOT`` that serves Isaac Lab's Cartpole and Pendulum tasks offline.
ISAAC_ASSET_ROOT = Path(__file__).parent / "isaac_assets"
