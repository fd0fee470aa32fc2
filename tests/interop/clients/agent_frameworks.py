"""Lists a stdio server's tools through an agent framework, with its default timeouts, and calls one.

No model is used. The argument is JSON: `framework`, the `server` as an `mcpServers` entry, and the `tool` to
call with its `arguments`. It prints JSON: the sorted names of the `tools`, and the `text` of the result.
"""

import asyncio
import json
import sys


async def langchain(server, tool, arguments):
    from langchain_mcp_adapters.client import MultiServerMCPClient

    # The adapter starts the server for the list, and again for each call.
    client = MultiServerMCPClient({"gateway": {"transport": "stdio", **server}})
    tools = {each.name: each for each in await client.get_tools()}
    content = await tools[tool].ainvoke(arguments)
    return list(tools), content[0]["text"]


async def openai_agents(server, tool, arguments):
    from agents import set_tracing_disabled
    from agents.mcp import MCPServerStdio

    set_tracing_disabled(True)
    async with MCPServerStdio(server) as connection:
        tools = await connection.list_tools()
        # With no model to wait for, the call may come over five seconds before its server is up.
        connection.max_retry_attempts = 3
        result = await connection.call_tool(tool, arguments)
    return [each.name for each in tools], result.content[0].text


request = json.loads(sys.argv[1])
framework = {"langchain": langchain, "openai-agents": openai_agents}[request.pop("framework")]
names, text = asyncio.run(framework(**request))
print(json.dumps({"tools": sorted(names), "text": text}))
