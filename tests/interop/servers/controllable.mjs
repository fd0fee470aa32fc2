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

const nameQuestion = {
  method: "elicitation/create",
  params: { message: "Name?", requestedSchema: { type: "object", properties: { name: { type: "string" } } } },
};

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
    let answer;
    while (rounds-- > 0) answer = await extra.sendRequest(nameQuestion, types.ElicitResultSchema);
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

  /** Reports progress `times`, as fast as it can. */
  async count({ times }, { sendNotification, _meta: { progressToken } }) {
    for (let progress = 1; progress <= times; progress++) {
      await sendNotification({ method: "notifications/progress", params: { progressToken, progress } });
    }
    return "counted";
  },

  /** Asks for a name, and withdraws the question when `gate` exists. */
  async withdraw({ gate }, extra) {
    const withdrawal = new AbortController();
    extra.sendRequest(nameQuestion, types.ElicitResultSchema, { signal: withdrawal.signal }).catch(() => {});
    await tools.hold({ gate }, extra);
    withdrawal.abort();
    await tools.hold({ gate: `${gate}.end` }, extra);
    return "withdrawn";
  },

  /** Once `gate` exists, and so outside any call, it logs `text`, or without one asks for a name. */
  later({ gate, text }, _, state, server) {
    tools.hold({ gate }, new AbortController()).then(async () => {
      if (text) return server.sendLoggingMessage({ level: "info", data: text });
      state.name = (await server.request(nameQuestion, types.ElicitResultSchema)).content?.name;
    });
    return "later";
  },

  /** Lists one more resource, whose text is its description. */
  async add({ uri, description, quietly }, _, state, server) {
    state.resources.push({ uri, name: "added", description });
    if (!quietly) await server.sendResourceListChanged();
    return "added";
  },

  /** What tells this process or session from any other. */
  identity: (_, __, state) => `${process.pid} ${state.id}`,
  name: (_, __, state) => String(state.name),
  level: (_, __, state) => String(state.level),
  exit: () => process.exit(1),
  ticking: (_, __, state) => String(Boolean(state.ticking)),
  "root-changes": (_, __, state) => String(state.rootChanges),
};

function controllable() {
  const capabilities = { tools: {}, logging: {}, resources: { subscribe: true, listChanged: true } };
  const server = new Server({ name: "desk", version: "1" }, { capabilities });
  const state = { id: randomUUID(), rootChanges: 0, resources: [{ uri: CLOCK, name: "clock" }] };
  server.setRequestHandler(types.ListToolsRequestSchema, () => ({
    tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })),
  }));
  server.setRequestHandler(types.CallToolRequestSchema, async ({ params }, extra) => ({
    content: [{ type: "text", text: await tools[params.name](params.arguments ?? {}, extra, state, server) }],
  }));
  server.setRequestHandler(types.ListResourcesRequestSchema, () => ({ resources: state.resources }));
  server.setRequestHandler(types.ReadResourceRequestSchema, ({ params: { uri } }) => ({
    contents: state.resources.filter((it) => it.uri === uri).map((it) => ({ uri, text: it.description })),
  }));
  server.setRequestHandler(types.SetLevelRequestSchema, ({ params }) => {
    state.level = params.level;
    return {};
  });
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
  const streams = new Set();
  const listener = createServer(async (request, response) => {
    if (request.url === "/open-streams") return response.end(String(streams.size));
    if (request.method === "GET") streams.add(response.once("close", () => streams.delete(response)));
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
