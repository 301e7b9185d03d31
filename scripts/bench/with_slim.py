"""SLIM with MLS: one reliable session between two applications, through its node."""

import asyncio
import os
import socket
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

import rates
import slim_bindings as slim

SECRET = "only for a benchmark on the loopback interface"
LONG = timedelta(minutes=5)


def service() -> Any:
    slim.uniffi_set_event_loop(asyncio.get_running_loop())
    logging = slim.new_tracing_config()
    logging.log_level = "error"
    slim.initialize_with_configs(slim.new_runtime_config(), logging, [slim.new_service_config()])
    return slim.get_global_service()


def stop_nagle() -> None:
    """SLIM has no setting for it, and with it a round trip takes 88 ms."""
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError), socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as copy:
            copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def name(application: str) -> Any:
    return slim.Name("bench", "echo", application)


async def join(application: str, port: str) -> tuple[Any, int]:
    own = service()
    connection = await own.connect_async(slim.new_insecure_client_config(f"http://127.0.0.1:{port}"))
    app = own.create_app_with_secret(name(application), SECRET)
    await app.subscribe_async(name(application), connection)
    stop_nagle()
    return app, connection


async def node() -> None:
    port = rates.free_port()
    await service().run_server_async(slim.new_insecure_server_config(f"127.0.0.1:{port}"))
    await rates.listening(port)
    stop_nagle()
    await rates.ready(str(port))


async def server(port: str) -> None:
    # Its blocking calls are faster than its async ones.
    def echo() -> None:
        session = app.listen_for_session(LONG)
        while True:
            session.publish(session.get_message(LONG).payload, None, None)

    app, _ = await join("server", port)
    threading.Thread(target=echo, daemon=True).start()
    await rates.ready()


async def main() -> None:
    loop = asyncio.get_running_loop()
    replies: dict[int, asyncio.Future[bytes]] = {}

    def listen() -> None:
        with suppress(Exception):
            while reply := session.get_message(LONG).payload:
                loop.call_soon_threadsafe(replies[reply[0]].set_result, reply)

    async def call(worker: int) -> bool:
        request, replies[worker] = bytes([worker]) + rates.text()[1:].encode(), loop.create_future()
        session.publish(request, None, None)
        return await replies[worker] == request

    with rates.role("node") as port, rates.role("server", port):
        app, connection = await join("client", port)
        await app.set_route_async(name("server"), connection)
        mls = slim.MlsSettings(
            header_integrity_validation_percent=100, max_seen_control_message_ids_size=None
        )
        terms = slim.SessionConfig(
            session_type=slim.SessionType.POINT_TO_POINT,
            max_retries=5,
            interval=timedelta(seconds=2),
            metadata={},
            mls_settings=mls,
        )
        session = await app.create_session_and_wait_async(terms, name("server"))
        threading.Thread(target=listen, daemon=True).start()
        for in_flight in 32, 1:
            await rates.measure(in_flight, slim=call)


rates.start(main, node, server)
