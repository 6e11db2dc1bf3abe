"""The Celery app of a worker: `celery -A replaygate.pipelines.worker worker`.

Redis redelivers a step after a fixed visibility timeout, which is either too short for a long shard or too
long to wait for a dead machine. Live workers therefore renew it, which makes it a lease.
"""

import os
import time
from typing import Any

from celery import bootsteps
from celery.worker import state
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from replaygate.pipelines import celery_config

_RENEWALS_PER_LEASE = 5


class Lease(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, consumer: Any) -> None:
        interval = celery_config.get_lease_s() / _RENEWALS_PER_LEASE
        self._timer = consumer.timer.call_repeatedly(
            interval, _renew_leases, (consumer.task_consumer.channel,)
        )

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()


def _renew_leases(channel: Any) -> None:
    delivery_times = {request.message.delivery_tag: time.time() for request in state.reserved_requests}
    if delivery_times:
        with channel.conn_or_acquire() as redis:
            redis.zadd(channel.unacked_index_key, delivery_times, xx=True)
    channel.qos.restore_visible(interval=1)


_url = os.environ[celery_config.BROKER_VARIABLE]
_arguments = {"broker": _url, "backend": _url, "config_source": celery_config.build_celery_settings()}
app = make_app(_arguments)  # type: ignore[no-untyped-call]
app.steps["consumer"].add(Lease)
create_task(app)  # type: ignore[no-untyped-call]
