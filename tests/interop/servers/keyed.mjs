// A legacy server that needs a key, and lists a tool that is named after the key's owner. Its argument is `stdio`,
// `sessions` or `sessionless`.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const mode = process.argv[2];
const ownerOf = (key) => key?.split("-of-")[1];

/** Its tool says the process, the session, and whose key the call came with. */
function keyed(owner) {
  const server = new Server({ name: "keyed", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(types.ListToolsRequestSchema, () => ({
    tools: [{ name: owner, inputSchema: { type: "object" } }],
  }));
  server.setRequestHandler(types.CallToolRequestSchema, (_, { sessionId, requestInfo }) => {
    const text = `${process.pid} ${sessionId} ${ownerOf(requestInfo?.headers.key ?? process.env.KEY)}`;
    return { content: [{ type: "text", text }] };
  });
  return server;
}

async function serveHttp() {
  const sessions = new Map();
  const listener = createServer(async (request, response) => {
    const owner = ownerOf(request.headers.key);
    if (!owner) return response.writeHead(401).end();
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: mode === "sessions" ? randomUUID : undefined,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await keyed(owner).connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  console.error(`listening on http://127.0.0.1:${listener.address().port}/mcp`);
}

if (mode !== "stdio") await serveHttp();
else if (ownerOf(process.env.KEY)) await keyed(ownerOf(process.env.KEY)).connect(new StdioServerTransport());
else process.exit(1);
