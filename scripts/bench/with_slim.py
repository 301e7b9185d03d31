"""SLIM with MLS: one reliable session between two applications, through its node."""

import asyncio
import threading
from contextlib import suppress

import rates
import slim_bindings as slim
from slim_peer import LONG, join, name, node, terms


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
        session = await app.create_session_and_wait_async(
            terms(slim.SessionType.POINT_TO_POINT), name("server")
        )
        threading.Thread(target=listen, daemon=True).start()
        for in_flight in 32, 1:
            await rates.measure(in_flight, slim=call)


rates.start(main, node, server)
