"""Reaching a cluster that is up already, or starting one of local processes."""

import logging
import re
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import current_process, resource_tracker

from distributed import Client, LocalCluster, rejoin, secede
from distributed.comm.core import FatalCommClosedError

from streamclf.errors import TransientError, UsageError
from streamclf.runtime.cluster import ClusterBackend
from streamclf.runtime.machine import machine_memory
from streamclf.stores.redaction import redact, secrets_of_url

_LOOPBACK = "127.0.0.1"


@contextmanager
def seceded() -> Iterator[None]:
    """Give up the thread of the calling Dask task, since the tasks it awaits may need it."""
    with ExitStack() as stack:
        try:
            secede()
        except (ValueError, AttributeError, KeyError):
            pass  # this is no task, or not its own thread, or it has seceded already
        else:
            stack.callback(rejoin)
        yield


@contextmanager
def connect(address: str, least_workers: int) -> Iterator[ClusterBackend]:
    client = _client_at(address)
    try:
        yield ClusterBackend(client, least_workers)
    finally:
        _close_quietly(client)


def _close_quietly(client: Client) -> None:
    """Close a client without the traceback that it logs if it is trying to reconnect."""
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        client.close()
    finally:
        logger.disabled = was_disabled


def _client_at(address: str) -> Client:
    if re.search("[@?]", address) and not address.startswith(("ws://", "wss://")):
        raise UsageError(
            "The scheduler's address holds a user, a password or a query, which Dask does not "
            "take. Give an address such as tls://host:8786, with certificates in Dask's settings."
        )
    try:
        return Client(address, set_as_default=False)
    except (FatalCommClosedError, FileNotFoundError, ValueError, TypeError, RuntimeError) as error:
        raise UsageError(_unusable(address, error)) from None
    except OSError as error:
        if type(error).__module__ == "ssl":
            raise UsageError(_unusable(address, error)) from None
        cause = f"Cannot reach the scheduler at {address}: {str(error).rstrip('.')}. "
        raise TransientError(
            redact(cause, secrets_of_url(address))
            + "Check the address and its tcp:// or tls://, or try again when the cluster is up."
        ) from None


def _unusable(address: str, error: Exception) -> str:
    if address.startswith("tls://") or "encryption" in str(error):
        remedy = "A tls:// address needs the certificates in Dask's distributed.comm.tls settings."
    else:
        remedy = "--scheduler is threads, processes or an address such as tcp://host:8786."
    cause = f"The scheduler {address} cannot be used: {str(error).rstrip('.')}."
    return f"{redact(cause, secrets_of_url(address))} {remedy}"


@contextmanager
def local_processes(count: int) -> Iterator[ClusterBackend]:
    if current_process().daemon:
        raise UsageError(
            "This process, like a Dask worker's, may start no others. Use --scheduler threads."
        )
    with ExitStack() as stack:
        with _blocking_sigint():
            processes = stack.enter_context(_local_cluster(count))
        cluster = ClusterBackend(
            stack.enter_context(Client(processes, set_as_default=False)), count
        )
        cluster.memory = machine_memory() // count
        yield cluster


def _local_cluster(count: int) -> LocalCluster:
    return LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        processes=True,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,  # a task's failure reaches the user as the job's error
    )


@contextmanager
def _blocking_sigint() -> Iterator[None]:
    """Block Ctrl-C in the workers started here, so that the client can stop them in order."""
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
