"""An A2A client that knows nothing of Keryx. Usage: client.py URL TEXT"""

import asyncio
import sys

from a2a.client import create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest


async def main(url: str, text: str) -> None:
    async with await create_client(url) as client:
        async for event in client.send_message(
            SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
        ):
            print(get_stream_response_text(event))


asyncio.run(main(*sys.argv[1:]))
