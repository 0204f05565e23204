"""Keeping each shard of a large memory bank on a few workers, and running its searches there.

Dask's own restrictions do not suffice. A strict one leaves a dead worker's tasks waiting indefinitely, and a loose one
lets any idle worker steal a task, and so read its shard.
"""

import contextlib
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import distributed
from distributed.core import Status

from dtex.execution.cluster.liveness import LivenessMonitor

#: The scheduler's handler through which workers call a plugin's `locate_shards`.
LOCATE_HANDLER = "dtex-locate-shards"


class ShardLayout(NamedTuple):
    """What the placement of a memory bank depends on.

    Attributes
    ----------
    shard_count : int
    min_memory_limit : int
        The memory limit, in bytes, of a worker that caches all the shards. They are placed if any worker has less.
    """

    shard_count: int
    min_memory_limit: int


def assign_slots(previous_owners: Sequence[str], shard_count: int, addresses: Collection[str]) -> list[str]:
    """Divide the shards evenly among workers, and move as few as possible.

    Parameters
    ----------
    previous_owners : sequence of str
        The previous result, or an empty sequence.
    shard_count : int
    addresses : collection of str
        The workers.

    Returns
    -------
    list of str
        The worker of each slot, or nothing if there is no worker. Slot `i` is a copy of shard ``i % shard_count``.
        There are further copies only so that every worker has a slot.
    """
    if not addresses:
        return []
    slot_count = max(shard_count, len(addresses))
    held_counts = Counter(previous_owners[:slot_count])
    ranking = sorted(addresses, key=lambda address: (-held_counts[address], address))
    min_count, extra_count = divmod(slot_count, len(addresses))
    capacities = Counter(
        {address: min_count + 1 if rank < extra_count else min_count for rank, address in enumerate(ranking)}
    )
    retained_owners = {}
    for slot, owner in enumerate(previous_owners[:slot_count]):
        if capacities[owner] > 0:
            capacities[owner] -= 1
            retained_owners[slot] = owner
    # A worker gets consecutive shards, whose neighbours are merged first.
    free_owners = capacities.elements()
    return [retained_owners.get(slot) or next(free_owners) for slot in range(slot_count)]


class ShardPlacementPlugin(distributed.SchedulerPlugin):
    """A scheduler plugin that restricts one job's annotated tasks to their shard's holders, as workers come and go.

    `name` is also that of the annotation, whose value is a `ShardLayout` and a shard's index.
    """

    def __init__(self, client_id: str) -> None:
        self.name = f"dtex-shards-{uuid.uuid4().hex}"
        self._client_id = client_id
        self._memory_limits: dict[str, int] = {}  # of the workers that may hold shards
        self._owners: dict[int, list[str]] = {}  # by shard count

    async def start(self, scheduler: Any) -> None:
        """Register `LOCATE_HANDLER`. All jobs share it, because Dask never forgets a handler that it has called."""

        def locate_shards(plugin_name: str, layout: Sequence[int]) -> list[list[str]] | None:
            plugin = scheduler.plugins.get(plugin_name)
            return plugin.locate_shards(layout) if plugin else None

        scheduler.handlers.setdefault(LOCATE_HANDLER, locate_shards)
        self._update_workers(scheduler)

    def locate_shards(self, layout: Sequence[int]) -> list[list[str]]:
        """Return the holders of each shard. There are none if every worker can cache the full memory bank."""
        shard_count, min_memory_limit = layout
        if all(limit >= min_memory_limit for limit in self._memory_limits.values()):
            return [[] for _ in range(shard_count)]
        owners = assign_slots(self._owners.get(shard_count, ()), shard_count, self._memory_limits)
        self._owners[shard_count] = owners
        return [owners[shard_index::shard_count] for shard_index in range(shard_count)]

    def update_graph(
        self, scheduler: Any, *, annotations: dict[str, dict[Any, Any]], stimulus_id: str, **_: Any
    ) -> None:
        """Restrict a new graph's tasks. Dask calls this before it schedules them."""
        if self.name in annotations:
            self._restrict_tasks(scheduler, stimulus_id)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """Give a new worker its part of the shards."""
        self._restrict_tasks(scheduler, f"{self.name}-add-worker")

    def remove_worker(self, scheduler: Any, worker: str, *, stimulus_id: str, **_: Any) -> None:
        """Move a lost worker's shards."""
        self._restrict_tasks(scheduler, stimulus_id)

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Remove the plugin when the job's client disconnects, even if it was killed."""
        if client == self._client_id:
            _remove_plugin(self.name, scheduler)

    def _update_workers(self, scheduler: Any) -> None:
        """Leave out paused workers, but not a holder that has paused, because it usually resumes soon."""
        self._memory_limits = {
            address: worker.memory_limit
            for address, worker in scheduler.workers.items()
            if worker.status != Status.paused or address in self._memory_limits
        }

    def _restrict_tasks(self, scheduler: Any, stimulus_id: str) -> None:
        self._update_workers(scheduler)
        locate_shards = cache(self.locate_shards)
        recommendations = {}
        for task in scheduler.tasks.values():
            if task.annotations and self.name in task.annotations:
                layout, shard_index = task.annotations[self.name]
                task.worker_restrictions = set(locate_shards(layout)[shard_index]) or None
                if task.state == "no-worker":
                    recommendations[task.key] = "processing"
        scheduler.transitions(recommendations, stimulus_id)


def _remove_plugin(name: str, dask_scheduler: Any) -> None:
    if name in dask_scheduler.plugins:
        dask_scheduler.remove_plugin(name)


@contextlib.contextmanager
def register_shard_placement(monitor: LivenessMonitor) -> Iterator[str]:
    """Register a `ShardPlacementPlugin` for the duration of a job, and yield its name."""
    client = monitor.client
    plugin = ShardPlacementPlugin(client.id)
    try:
        monitor.run_request(lambda: client.register_plugin(plugin))
        yield plugin.name
    finally:
        if client.status == "running":
            monitor.submit_request(partial(client.run_on_scheduler, _remove_plugin, plugin.name))
