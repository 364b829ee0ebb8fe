"""The official Python client, which signs in by itself: python_client.py URL.

A line in is {id, tool}, where no tool asks for the list. A line out is {id, result}, or a URL for
the user's browser as {allow} or {connect}.
"""

import json
import sys

import anyio
from mcp import Client, types
from mcp.client.oauth import BrowserAuth


async def main(url):
    auth = BrowserAuth("Notebook", open_url=allow)
    async with Client(url, auth=auth, elicitation_callback=connect) as client:
        while line := await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True):
            command = json.loads(line)
            if command["tool"]:
                result = (await client.call_tool(command["tool"], {})).content[0].text
            else:
                result = [tool.name for tool in (await client.list_tools()).tools]
            emit(id=command["id"], result=result)


async def allow(url):
    emit(allow=url)


async def connect(context, params):
    emit(connect=params.url)
    return types.ElicitResult(action="accept")


def emit(**message):
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
