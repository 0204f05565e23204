"""How a worker's tasks reach the shards of a memory bank that is too large for every worker to cache.

A search runs on a holder of its shard. Any other task asks the holders for the few vectors that it needs. Which those
are is known only after the search, so a graph would need a second task for each block and shard.
"""

import asyncio
import logging
import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, override

import cloudpickle
import distributed
from distributed.protocol.serialize import ToPickle

from dtex.execution.cluster.shard_placement import LOCATE_HANDLER, ShardLayout
from dtex.execution.cluster.shard_store import ShardStore
from dtex.model.memory_bank import LoadedShard, ShardAccess, estimate_memory_bank_bytes, use_shard_access
from dtex.model.memory_limit import get_memory_limit
from dtex.model.reader import Model

#: Of a worker's memory limit. The process's cache must hold the model's other parts too.
MAX_CACHED_FRACTION = 0.1
_STORE_SIZE_RATIO = 16  # to the memory limit
_REQUEST_TIMEOUT_SECONDS = 60
_READ_HANDLER = "dtex-read-shards"

type _Readers = Mapping[int, Callable[[LoadedShard], Any]]

_stores: dict[str, ShardStore] = {}  # by the worker's directory, which Dask deletes
_stores_lock = threading.Lock()
_logger = logging.getLogger(__name__)


def describe_layout(model: Model, max_cached_fraction: float) -> ShardLayout:
    """Return what the placement of the model's shards depends on."""
    return ShardLayout(len(model.manifest.shards), round(estimate_memory_bank_bytes(model) / max_cached_fraction))


def run_with_shard_access[T](
    plugin_name: str, max_cached_fraction: float, function: Callable[..., T], *inputs: Any
) -> T:
    """Run one task on a worker, with the placement of the job whose `ShardPlacementPlugin` has this name."""
    worker = distributed.get_worker()

    async def serve_request(request: bytes) -> Any:
        # In a separate thread, because the worker's own may all be waiting for other workers.
        return ToPickle(await asyncio.to_thread(_read_held_shards, worker, request))

    worker.handlers.setdefault(_READ_HANDLER, serve_request)
    with use_shard_access(_WorkerShardAccess(worker, plugin_name, max_cached_fraction)):
        return function(*inputs)


def _read_held_shards(worker: Any, request: bytes) -> dict[int, Any]:
    plugin_name, max_cached_fraction, model, view_name, readers = pickle.loads(request)
    access = _WorkerShardAccess(worker, plugin_name, max_cached_fraction)
    with use_shard_access(access):
        return ShardAccess.read_shards(access, model, view_name, readers)


class _WorkerShardAccess(ShardAccess):
    """One task's access. If a holder does not answer, the task reads its shards from the model."""

    def __init__(self, worker: Any, plugin_name: str, max_cached_fraction: float) -> None:
        self._worker = worker
        self._plugin_name = plugin_name
        self._max_cached_fraction = max_cached_fraction
        self._failed_addresses: set[str] = set()

    @override
    def cache_shard(self, model: Model, key: Hashable, read_shard: Callable[[], LoadedShard]) -> LoadedShard:
        if self._can_cache_all(model):
            return super().cache_shard(model, key, read_shard)
        with _stores_lock:
            directory = self._worker.local_directory
            if directory not in _stores:
                _stores[directory] = ShardStore(directory, _STORE_SIZE_RATIO * get_memory_limit())
        return _stores[directory].load_shard(key, read_shard)

    @override
    def read_shards(self, model: Model, view_name: str, readers: _Readers) -> dict[int, Any]:
        results: dict[int, Any] = {}
        if not self._can_cache_all(model):
            request = self._request_shards(model, view_name, readers)
            results = asyncio.run_coroutine_threadsafe(request, self._worker.loop.asyncio_loop).result()
        local_readers = {index: reader for index, reader in readers.items() if index not in results}
        return results | super().read_shards(model, view_name, local_readers)

    def _can_cache_all(self, model: Model) -> bool:
        layout = describe_layout(model, self._max_cached_fraction)
        return layout.shard_count == 1 or get_memory_limit() >= layout.min_memory_limit

    async def _request_shards(self, model: Model, view_name: str, readers: _Readers) -> dict[int, Any]:
        """Return the results for the shards that only other workers hold."""
        worker = self._worker
        layout = describe_layout(model, self._max_cached_fraction)
        holders = await self._send_request(
            worker.scheduler.address, LOCATE_HANDLER, plugin_name=self._plugin_name, layout=tuple(layout)
        )
        readers_by_holder: dict[str, dict[int, Any]] = defaultdict(dict)
        for shard_index, reader in readers.items():
            addresses = holders[shard_index] if holders else ()
            if addresses and worker.address not in addresses:
                readers_by_holder[addresses[hash(worker.address) % len(addresses)]][shard_index] = reader
        requests = []
        for address, held_readers in readers_by_holder.items():
            request = cloudpickle.dumps((self._plugin_name, self._max_cached_fraction, model, view_name, held_readers))
            requests.append(self._send_request(address, _READ_HANDLER, request=request))
        return {**(reply or {}) for reply in await asyncio.gather(*requests)}

    async def _send_request(self, address: str, handler_name: str, **arguments: Any) -> Any:
        """Return the reply, or None after any failure. Dask also replies None if the handler is not registered yet."""
        if address in self._failed_addresses:
            return None
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                return await getattr(self._worker.rpc(address), handler_name)(**arguments)
        except Exception as error:  # an error of the model itself is raised again by the local read
            _logger.info("Reading shards from the model, because %s failed with %s", address, type(error).__name__)
            self._failed_addresses.add(address)
            return None
