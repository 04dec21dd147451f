"""The converted env, the simulator protocol and the three modes. Internal."""
