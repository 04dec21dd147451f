"""Mock envs, Hypothesis strategies and a checker, for authors of simulators and tasks."""
