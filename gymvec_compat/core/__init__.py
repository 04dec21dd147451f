"""The simulator protocol, the three modes and the array boundary. Internal."""
