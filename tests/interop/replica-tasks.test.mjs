// A task works through every replica, and outlasts the one that made it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { answer, modernRequest, openSession, request, textOf } from "./clients/plain.mjs";
import { eventually } from "./harness/eventually.mjs";
import { everything, jobs } from "./harness/peers.mjs";
import { startReplicas, tokens } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";

const extensions = { "io.modelcontextprotocol/tasks": {} };
const ask = async (replica, method, params, token) =>
  (await modernRequest(replica, method, params, { extensions, token })).last();
const begin = async (replica, name, args = {}) => ({
  taskId: (await ask(replica, "tools/call", { name, arguments: args })).result.taskId,
});
const reaches = (replica, task, status) =>
  eventually(async () => {
    const { result } = await ask(replica, "tasks/get", task);
    assert.equal(result.status, status);
    return result;
  });

/** Answers a task's one question at one replica, and gets the text of its result at another. */
async function confirm(task, answering, fetching, content = {}) {
  const [key] = Object.keys((await reaches(answering, task, "input_required")).inputRequests);
  await ask(answering, "tasks/update", { ...task, inputResponses: { [key]: { action: "accept", content } } });
  return textOf(await reaches(fetching, task, "completed"));
}

test("tasks among three replicas", async (t) => {
  const urls = await Promise.all(["one", "two"].map((name) => startServer(t, name, jobs(name))));
  const { replicas } = await startReplicas(t, () => ({
    upstreams: [
      { name: "jobs", urls, balance: "round_robin" },
      { name: "everything", ...everything() },
    ],
  }));
  const [a, b, c] = replicas;

  await t.test("each is asked about, answered and cancelled anywhere, and stays with its URL", async () => {
    const texts = new Set();
    await eventually(async () => {
      texts.add(await confirm(await begin(a, "jobs__confirm_delete"), b, c));
      assert.deepEqual([...texts].sort(), ["accept at one", "accept at two"]);
    });
    const failed = (await a.journal()).filter(({ task, ok }) => task && !ok);
    assert.deepEqual(failed, []);

    const slow = await begin(a, "jobs__slow_compute", { seconds: 600 });
    assert.equal((await ask(b, "tasks/cancel", slow, tokens.bob)).error.code, -32602);
    await ask(b, "tasks/cancel", slow);
    await reaches(c, slow, "cancelled");
    await eventually(async () =>
      assert.ok((await a.journal()).find(({ method }) => method === "tasks/cancel").ok),
    );
  });

  await t.test("a legacy client waits at one replica and answers at another", async (t) => {
    const session = await openSession(t, a);
    const created = await session.ask(a, request("tools/call", { name: "jobs__confirm_delete", task: {} }));
    const waiting = await session.send(b, request("tasks/result", { taskId: created.result.task.taskId }));
    await session.send(c, answer(await waiting.next(), "Ada"));
    assert.match(textOf(await waiting.last()), /^accept at/);
  });

  await t.test(
    "the task of a caller's own child is made through another replica than the child's",
    async () => {
      await ask(c, "tools/call", { name: "everything__echo", arguments: { message: "here" } });
      const task = await begin(b, "everything__simulate-research-query", {
        topic: "python",
        ambiguous: true,
      });
      assert.match(await confirm(task, a, a, { interpretation: "snake" }), /python \(snake\)/);
    },
  );

  for (const signal of ["SIGTERM", "SIGKILL"]) {
    await t.test(`another replica takes over after ${signal}`, async () => {
      const tasks = [await begin(a, "jobs__confirm_delete"), await begin(a, "jobs__confirm_delete")];
      await a.stop(signal);
      for (const task of tasks) assert.match(await confirm(task, b, c), /^accept at/);
      await a.start();
    });
  }
});
