"""Record an agent's real calls, for `replaygate record` and for a running agent."""
