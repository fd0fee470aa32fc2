// A legacy server whose calls a test can hold, watch and enlarge. Its argument is `stdio` or `http`.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const CLOCK = "desk://clock";

const tools = {
  echo: ({ text }) => text,

  /** Makes the file `gate.held`, and ends when `gate` exists. If it is cancelled it makes `gate.cancelled`. */
  async hold({ gate }, { signal }) {
    writeFileSync(`${gate}.held`, "");
    while (!existsSync(gate) && !signal.aborted) await setTimeout(10);
    if (signal.aborted) writeFileSync(`${gate}.cancelled`, "");
    return "released";
  },

  /** Asks for a name in `rounds`, reports progress, holds at any `gate`, and says the last answer `times`. */
  async ask({ rounds = 1, times = 1, gate }, extra) {
    const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
    const question = { method: "elicitation/create", params: { message: "Name?", requestedSchema } };
    let answer;
    while (rounds-- > 0) answer = await extra.sendRequest(question, types.ElicitResultSchema);
    const progressToken = extra._meta?.progressToken;
    if (progressToken !== undefined) {
      await extra.sendNotification({
        method: "notifications/progress",
        params: { progressToken, progress: 1 },
      });
    }
    if (gate) await tools.hold({ gate }, extra);
    return answer.content?.name.repeat(times) ?? answer.action;
  },

  async log(_, { sendNotification }) {
    for (const level of ["info", "error"]) {
      await sendNotification({ method: "notifications/message", params: { level, data: level } });
    }
    return "logged";
  },

  ticking: (_, __, state) => String(Boolean(state.ticking)),
  "root-changes": (_, __, state) => String(state.rootChanges),
};

function controllable() {
  const capabilities = { tools: {}, logging: {}, resources: { subscribe: true } };
  const server = new Server({ name: "desk", version: "1" }, { capabilities });
  const state = { rootChanges: 0 };
  server.setRequestHandler(types.ListToolsRequestSchema, () => ({
    tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })),
  }));
  server.setRequestHandler(types.CallToolRequestSchema, async ({ params }, extra) => ({
    content: [{ type: "text", text: await tools[params.name](params.arguments ?? {}, extra, state) }],
  }));
  server.setRequestHandler(types.ListResourcesRequestSchema, () => ({
    resources: [{ uri: CLOCK, name: "clock" }],
  }));
  server.setRequestHandler(types.SubscribeRequestSchema, () => {
    state.ticking = setInterval(() => server.sendResourceUpdated({ uri: CLOCK }), 50).unref();
    return {};
  });
  server.setRequestHandler(types.UnsubscribeRequestSchema, () => {
    clearInterval(state.ticking);
    state.ticking = undefined;
    return {};
  });
  server.setNotificationHandler(types.RootsListChangedNotificationSchema, () => state.rootChanges++);
  return server;
}

async function serveHttp() {
  const sessions = new Map();
  const listener = createServer(async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await controllable().connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  listener.keepAliveTimeout = 0;
  await once(listener.listen(0, "127.0.0.1"), "listening");
  console.error(`listening on http://127.0.0.1:${listener.address().port}/mcp`);
}

if (process.argv[2] === "http") await serveHttp();
else await controllable().connect(new StdioServerTransport());
