"""Vector wrappers for torch and NumPy envs, right in all three autoreset modes."""

from gymvec_compat.wrappers.record_episode_statistics import RecordEpisodeStatistics

__all__ = ["RecordEpisodeStatistics"]
