"""SLIM's node, and an application's way onto it."""

import asyncio
import os
import socket
from contextlib import suppress
from datetime import timedelta
from typing import Any

import rates
import slim_bindings as slim

SECRET = "only for a benchmark on the loopback interface"
LONG = timedelta(minutes=5)


def service(threads: int) -> Any:
    """0 threads is its default, one for each core."""
    slim.uniffi_set_event_loop(asyncio.get_running_loop())
    logging = slim.new_tracing_config()
    logging.log_level = "error"
    runtime = slim.new_runtime_config()
    runtime.n_cores = threads
    slim.initialize_with_configs(runtime, logging, [slim.new_service_config()])
    return slim.get_global_service()


def stop_nagle() -> None:
    """SLIM has no setting for it, and with it a round trip takes 88 ms."""
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError), socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as copy:
            copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def name(application: str) -> Any:
    return slim.Name("bench", "echo", application)


async def join(application: str, port: str, threads: int = 0) -> tuple[Any, int]:
    own = service(threads)
    connection = await own.connect_async(slim.new_insecure_client_config(f"http://127.0.0.1:{port}"))
    app = own.create_app_with_secret(name(application), SECRET)
    await app.subscribe_async(name(application), connection)
    stop_nagle()
    return app, connection


async def node(threads: str = "0") -> None:
    port = rates.free_port()
    await service(int(threads)).run_server_async(slim.new_insecure_server_config(f"127.0.0.1:{port}"))
    await rates.listening(port)
    stop_nagle()
    await rates.ready(str(port))


def terms(session_type: Any, headers_checked_percent: int = 100) -> Any:
    """A reliable session with MLS."""
    mls = slim.MlsSettings(
        header_integrity_validation_percent=headers_checked_percent, max_seen_control_message_ids_size=None
    )
    return slim.SessionConfig(
        session_type=session_type, max_retries=5, interval=timedelta(seconds=2), metadata={}, mls_settings=mls
    )
