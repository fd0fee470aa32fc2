// A server that appends each run of a tool to the file in LEDGER, with whose key it came. Its argument is `stdio`, where
// the key is in KEY, or `http`, where it is a header and the tool `job` makes a task.

import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createMcpHandler, fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { serveHttp } from "./serve-http.mjs";

const isChild = process.argv[2] === "stdio";
const store = new InMemoryTaskStore();
const tasks = new TasksExtension(store, { defaultPollIntervalMs: 200 });
/** Every caller that a call has named, which is the state that a caller's own child must not share. */
const callers = new Set();

function record({ tag, caller }, context) {
  const key = isChild ? process.env.KEY : context.http.req.headers.get("key");
  appendFileSync(process.env.LEDGER, `${JSON.stringify({ tag, owner: key?.split("-of-")[1] })}\n`);
  callers.add(caller);
  return {
    content: [{ type: "text", text: JSON.stringify({ tag, pid: process.pid, callers: [...callers] }) }],
  };
}

const tools = {
  async note(given, context) {
    const result = record(given, context);
    if (given.crashes) process.exit(3);
    if (given.freezeMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, given.freezeMs);
    return sleep(given.sleepMs, result);
  },
  pay: async (given, context) => record(given, context),
  async job(given, context) {
    const task = await tasks.create(context);
    const result = record(given, context);
    const handle = store.handle(task.taskId);
    const question = { message: given.tag, requestedSchema: { type: "object", properties: {} } };
    sleep(given.sleepMs)
      .then(
        () => given.asks && handle.requireInput({ sure: { method: "elicitation/create", params: question } }),
      )
      .then(() => handle.complete(result));
    return task;
  },
};

function server() {
  const server = new McpServer({ name: "ledger", version: "1" }, { extensions: isChild ? [] : [tasks] });
  for (const [name, run] of Object.entries(tools)) {
    server.registerTool(name, { inputSchema: fromJsonSchema({ type: "object" }) }, run);
  }
  return server;
}

if (isChild) serveStdio(server);
else serveHttp(createMcpHandler(server));
