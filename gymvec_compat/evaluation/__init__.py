"""Evaluating policies on the whole batch, without favouring short episodes."""

from gymvec_compat.evaluation._endings import EpisodeEnd
from gymvec_compat.evaluation._episode import Episode
from gymvec_compat.evaluation._evaluate import evaluate
from gymvec_compat.evaluation._policies import from_sb3, per_row
from gymvec_compat.evaluation._report import Report
from gymvec_compat.evaluation._scenario import Scenario
from gymvec_compat.evaluation._single_env import SingleEnv
from gymvec_compat.evaluation._statistics import Estimate, Summary

__all__ = [
    "Episode",
    "EpisodeEnd",
    "Estimate",
    "Report",
    "Scenario",
    "SingleEnv",
    "Summary",
    "evaluate",
    "from_sb3",
    "per_row",
]
