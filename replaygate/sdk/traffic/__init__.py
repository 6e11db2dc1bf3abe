"""Recognize writes in the traffic to `agent.allow_hosts`. Imported only if that option is set."""
