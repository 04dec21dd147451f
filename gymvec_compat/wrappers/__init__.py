"""Vector wrappers for torch and NumPy envs, right in all three autoreset modes."""
