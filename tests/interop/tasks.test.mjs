// Tasks between the official clients and servers of both eras.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { Client as LegacyClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as LegacyTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { sdks } from "./clients/index.mjs";
import { capabilities, clientInfo } from "./clients/typescript.mjs";
import { assertPassed, runSuite } from "./harness/conformance.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { defer } from "./harness/lifetime.mjs";
import { everything, jobs } from "./harness/peers.mjs";
import { startServer } from "./harness/server.mjs";

const elicited = { action: "accept", content: { interpretation: "snake" } };
const research = {
  name: "everything__simulate-research-query",
  arguments: { topic: "python", ambiguous: true },
};
const REPORT = /Research Report: python \(snake\)/;

test("a client with no tasks gets the question and the report of simulate-research-query", {
  concurrency: true,
}, async (t) => {
  const run = async (sdk, t) => {
    const url = await startGateway(t, { upstreams: [{ name: "everything", ...everything() }] });
    const client = await sdk.connect(t, { url }, { elicited });
    await client.listTools();
    assert.match((await client.callTool(research)).content[0].text, REPORT);
    assert.equal(client.received("elicitation/create").length, 1);
  };
  await Promise.all(Object.values(sdks).map((sdk) => t.test(sdk.name, (t) => run(sdk, t))));
});

/** Each of these connects a client that has tasks. It returns a function that makes a task of a call and sees it through. */
const taskClients = {
  async "2025-11-25"(t, url) {
    const client = new LegacyClient(clientInfo, { capabilities: capabilities() });
    client.setRequestHandler(ElicitRequestSchema, () => elicited);
    await client.connect(new LegacyTransport(new URL(url)));
    defer(t, () => client.close());
    await client.listTools();
    return async (call) => {
      // The client asks for a task by itself, of a tool that is listed as taking one.
      const steps = await Array.fromAsync(
        client.experimental.tasks.callToolStream(call, CallToolResultSchema),
      );
      assert.deepEqual([steps[0].type, steps.at(-1).type], ["taskCreated", "result"], steps.at(-1).error);
      const { tasks } = await client.experimental.tasks.listTasks();
      assert.equal(tasks.find(({ taskId }) => taskId === steps[0].task.taskId).status, "completed");
      return steps.at(-1).result;
    };
  },
  async "2026-07-28"(t, url) {
    const tasks = new TasksClientExtension();
    const settings = {
      capabilities: capabilities(),
      versionNegotiation: { mode: "auto" },
      extensions: [tasks],
    };
    const client = new Client(clientInfo, settings);
    await client.connect(new StreamableHTTPClientTransport(new URL(url)));
    defer(t, () => client.close());
    return async (call) => {
      const { kind, task } = await tasks.callTool(call);
      assert.equal(kind, "task");
      async function onUpdate({ inputRequests = {} }) {
        for (const key of Object.keys(inputRequests)) await tasks.update(task.taskId, { [key]: elicited });
      }
      return (await tasks.waitFor(task.taskId, { onUpdate, pollIntervalMs: 100 })).result;
    };
  },
};

test("a client holds the task of a server of either era", { concurrency: true }, async (t) => {
  const jobsUrl = await startServer(t, "jobs", jobs());
  const run = async (connect, t) => {
    const upstreams = [
      { name: "everything", ...everything() },
      { name: "jobs", url: jobsUrl },
    ];
    const runTask = await connect(t, await startGateway(t, { upstreams }));
    const results = await Promise.all(
      [research, { name: "jobs__confirm_delete", arguments: {} }].map(runTask),
    );
    assert.match(results[0].content[0].text, REPORT);
    assert.equal(results[1].content[0].text, "accept at jobs");
  };
  await Promise.all(
    Object.entries(taskClients).map(([revision, connect]) => t.test(revision, (t) => run(connect, t))),
  );
});

test("the conformance suite's task scenarios", { concurrency: 3 }, async (t) => {
  const direct = await startServer(t, "jobs", jobs());
  const gateway = await startGateway(t, { upstreams: [{ name: "jobs", url: direct, prefix: "" }] });
  const checksOf = async (t, url, name) =>
    (await runSuite(t, url, "2026-07-28", `tasks-${name}`)).checks.get(`tasks-${name}`);
  const scenarios = [
    "lifecycle",
    "capability-negotiation",
    "wire-fields",
    "request-state-removal",
    "mrtr-input",
    "mrtr-composition",
    "request-headers",
    "dispatch-and-envelope",
  ];
  const passes = scenarios.map((name) =>
    t.test(`${name} passes directly and through the gateway`, async (t) => {
      for (const url of [direct, gateway]) assertPassed(await checksOf(t, url, name));
    }),
  );
  const differs = t.test(
    "required-task-error expects an error where the gateway runs the task for the client",
    async (t) => {
      assertPassed(await checksOf(t, direct, "required-task-error"));
      const [failed] = (await checksOf(t, gateway, "required-task-error")).filter(
        ({ status }) => status === "FAILURE",
      );
      assert.match(failed.errorMessage, /returned a successful response/);
    },
  );
  await Promise.all([...passes, differs]);
});
