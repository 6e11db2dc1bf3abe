"""The settings that the Celery executor and its workers share, all from the environment."""

import os
from typing import Any

import dagster as dg

from replaygate.errors import UsageError

BROKER_VARIABLE = "REPLAYGATE_BROKER_URL"


def is_configured() -> bool:
    return bool(os.environ.get(BROKER_VARIABLE))


def get_shard_count() -> int:
    return _read_positive_int("REPLAYGATE_SHARDS", 8)


def get_lease_s() -> int:
    """Return the seconds without a lease renewal after which a step is redelivered to another worker."""
    return _read_positive_int("REPLAYGATE_LEASE_S", 60)


def build_celery_settings() -> dict[str, Any]:
    return {
        # A step stays in Redis until it finishes, and a worker prefetches no other.
        "task_acks_late": True,
        "task_reject_on_worker_lost": True,
        "worker_prefetch_multiplier": 1,
        "broker_transport_options": {
            "visibility_timeout": get_lease_s(),
            "unacked_mutex_expire": get_lease_s(),
        },
    }


def create_celery_executor() -> dg.ExecutorDefinition:
    try:
        from dagster_celery import celery_executor as executor
    except ImportError:
        raise UsageError(f"{BROKER_VARIABLE} is set; install replaygate[scale] to use it") from None
    # The URL is passed by variable name, so that Dagster does not store its password.
    url = {"env": BROKER_VARIABLE}
    settings = {"broker": url, "backend": url, "config_source": build_celery_settings()}
    configured: dg.ExecutorDefinition = executor.configured(settings)
    return configured


def _read_positive_int(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"{variable} is {text!r}; expected an integer of at least 1")
    return int(text)
