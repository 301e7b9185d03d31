"""NATS, unencrypted: requests through its server, and JetStream with a sync for each write."""

import tempfile
from pathlib import Path

import nats
import rates
from nats.aio.msg import Msg


async def responder(url: str) -> None:
    async def echo(message: Msg) -> None:
        await connection.publish(message.reply, message.data)

    connection = await nats.connect(url)
    await connection.subscribe("echo", cb=echo)
    await connection.flush()
    await rates.ready()


async def main(program: str) -> None:
    async def request(_: int) -> bool:
        data = rates.text().encode()
        return bool((await connection.request("echo", data, timeout=rates.PATIENCE)).data == data)

    async def publish(_: int) -> bool:
        return bool((await stream.publish("inbox", rates.text().encode(), timeout=rates.PATIENCE)).seq)

    with tempfile.TemporaryDirectory() as folder:
        port, settings = rates.free_port(), Path(folder, "settings")
        settings.write_text(
            f'listen: 127.0.0.1:{port}\njetstream {{ store_dir: "{folder}", sync_interval: always }}'
        )
        with rates.process(program, "-c", settings):
            await rates.listening(port)
            connection = await nats.connect(url := f"nats://127.0.0.1:{port}")
            with rates.role("responder", url):
                for in_flight in 32, 1:
                    await rates.measure(in_flight, nats=request)
            stream = connection.jetstream()
            await stream.add_stream(name="inbox", subjects=["inbox"])
            await rates.measure(256, jetstream=publish)
            await connection.close()


rates.start(main, responder)
