"""Vector wrappers for torch and NumPy envs, right in all three autoreset modes."""

from gymvec_compat.wrappers.actions import ClipAction, RescaleAction, TransformAction
from gymvec_compat.wrappers.check_finite import CheckFinite
from gymvec_compat.wrappers.dict_info_to_list import DictInfoToList
from gymvec_compat.wrappers.filter_observation import FilterObservation
from gymvec_compat.wrappers.flatten_observation import FlattenObservation
from gymvec_compat.wrappers.frame_stack_observation import FrameStackObservation
from gymvec_compat.wrappers.normalize_observation import NormalizeObservation
from gymvec_compat.wrappers.normalize_reward import NormalizeReward
from gymvec_compat.wrappers.record_episode_statistics import RecordEpisodeStatistics
from gymvec_compat.wrappers.record_episodes import RecordEpisodes
from gymvec_compat.wrappers.record_video import RecordVideo
from gymvec_compat.wrappers.rewards import ClipReward, TransformReward
from gymvec_compat.wrappers.time_limit import TimeLimit
from gymvec_compat.wrappers.transform_observation import TransformObservation

__all__ = [
    "CheckFinite",
    "ClipAction",
    "ClipReward",
    "DictInfoToList",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "RecordEpisodes",
    "RecordVideo",
    "RescaleAction",
    "TimeLimit",
    "TransformAction",
    "TransformObservation",
    "TransformReward",
]
