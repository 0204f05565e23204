"""The final join, which runs in the scheduler's process."""

import asyncio
import copy
import pickle
from concurrent.futures import CancelledError
from itertools import batched
from typing import Any

import distributed

_GATHER_BATCH_SIZE = 256


async def join_on_scheduler(keys: list[Any], pickled_function: bytes, dask_scheduler: Any) -> Any:
    """Apply `pickled_function` to the results of `keys`, in a thread, so that the scheduler keeps responding.

    A separate client waits and retries when a worker dies, which `Scheduler.gather` does not. The results are
    identified by key: a published dataset would outlive a job that is killed.

    Parameters
    ----------
    keys : list
        The keys of finished tasks.
    pickled_function : bytes
        A pickled function that takes the list of their results.
    dask_scheduler : distributed.Scheduler
        Supplied by `Client.run_on_scheduler`.

    Returns
    -------
    object
        The function's result.

    Raises
    ------
    concurrent.futures.CancelledError
        If the scheduler has already released one of `keys`.
    """
    security = copy.copy(dask_scheduler.security)  # a scheduler has no client certificate
    security.tls_client_cert = security.tls_scheduler_cert
    security.tls_client_key = security.tls_scheduler_key
    options = {"security": security, "asynchronous": True, "set_as_default": False}
    results = []
    async with distributed.Client(dask_scheduler.address, **options) as client:
        if not all(key in dask_scheduler.tasks for key in keys):
            raise CancelledError
        futures: list[Any] = [distributed.Future(key, client) for key in keys]
        dask_scheduler.client_desires_keys(keys, client.id)
        for batch in batched(futures, _GATHER_BATCH_SIZE, strict=False):
            # Removing an unresponsive worker aborts the scheduler's connections to it, but not a client's.
            results += await client.gather(list(batch), direct=False)
    return await asyncio.to_thread(lambda: pickle.loads(pickled_function)(results))
