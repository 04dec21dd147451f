"""Stand-in robots and props, so that Isaac Lab's stock tasks run with no download."""

from gymvec_compat.tasks.stand_ins.cache import stand_in_asset_root

__all__ = ["stand_in_asset_root"]
