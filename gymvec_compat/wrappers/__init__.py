"""Vector wrappers for torch and NumPy envs, right in all three autoreset modes."""

from gymvec_compat.wrappers.actions import ClipAction, RescaleAction, TransformAction
from gymvec_compat.wrappers.base import StepResult, Wrapper
from gymvec_compat.wrappers.broadcast_info import BroadcastInfo
from gymvec_compat.wrappers.check_finite import CheckFinite
from gymvec_compat.wrappers.dict_info_to_list import DictInfoToList
from gymvec_compat.wrappers.frame_stack import FrameStackObservation
from gymvec_compat.wrappers.normalize import NormalizeObservation, NormalizeReward
from gymvec_compat.wrappers.observations import (
    FilterObservation,
    FlattenObservation,
    ObservationWrapper,
    TransformObservation,
)
from gymvec_compat.wrappers.record_episode_statistics import RecordEpisodeStatistics
from gymvec_compat.wrappers.record_episodes import RecordEpisodes
from gymvec_compat.wrappers.record_video import RecordVideo
from gymvec_compat.wrappers.rewards import ClipReward, TransformReward
from gymvec_compat.wrappers.stack_state import frozen, load_state_dict, state_dict
from gymvec_compat.wrappers.time_limit import TimeLimit

__all__ = [
    "BroadcastInfo",
    "CheckFinite",
    "ClipAction",
    "ClipReward",
    "DictInfoToList",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "ObservationWrapper",
    "RecordEpisodeStatistics",
    "RecordEpisodes",
    "RecordVideo",
    "RescaleAction",
    "StepResult",
    "TimeLimit",
    "TransformAction",
    "TransformObservation",
    "TransformReward",
    "Wrapper",
    "frozen",
    "load_state_dict",
    "state_dict",
]
