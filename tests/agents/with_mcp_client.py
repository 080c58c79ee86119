"""A loop of one's own on Python's MCP client. Usage: with_mcp_client.py LOG"""

import asyncio
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.types import CallToolResult

from bare_agent import ask

SERVER = StdioServerParameters(
    command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py")), sys.argv[1]]
)


async def read(session, path):
    result = await session.call_tool("read", {"path": path})
    assert isinstance(result, CallToolResult)
    return result.model_dump_json()


async def forward(session, orders):
    while True:
        path, answer = await orders.get()
        answer.set_result(await read(session, path))


async def summarise(orders, path):
    """A tool of the agent's own, which has another task call the server."""
    with Path(sys.argv[1]).open("a") as log:
        print("ran summarise", file=log)
    answer = asyncio.get_running_loop().create_future()
    orders.put_nowait((path, answer))
    return await answer


async def main():
    async with stdio_client(SERVER) as streams, ClientSession(*streams) as session:
        await session.initialize()
        orders = asyncio.Queue()
        forwarding = asyncio.create_task(forward(session, orders))
        messages = [{"role": "user", "content": await read(session, "task")}]
        while (blocks := ask(messages)["content"])[0]["type"] == "tool_use":
            runs = [
                summarise(orders, **use["input"]) if use["name"] == "summarise" else read(session, **use["input"])
                for use in blocks
            ]
            results = [
                {"type": "tool_result", "tool_use_id": use["id"], "content": text}
                for use, text in zip(blocks, await asyncio.gather(*runs), strict=True)
            ]
            messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
        forwarding.cancel()


asyncio.run(main())
