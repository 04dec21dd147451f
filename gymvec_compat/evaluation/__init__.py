"""Evaluating policies on the whole batch, without favouring short episodes."""

from gymvec_compat.evaluation.episodes import EpisodeEnd
from gymvec_compat.evaluation.policies import from_sb3, per_row
from gymvec_compat.evaluation.report import Report
from gymvec_compat.evaluation.run import evaluate
from gymvec_compat.evaluation.scenarios import Scenario
from gymvec_compat.evaluation.single_env import SingleEnv
from gymvec_compat.evaluation.summaries import Episode, Estimate, Summary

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
