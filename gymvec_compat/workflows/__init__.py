"""The simulators' own training commands, run with true final observations."""
