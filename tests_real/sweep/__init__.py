"""Every id of Isaac Lab and mjlab against its bare env: ``python -m tests_real.sweep``."""
