// What the callers of the replicas' fault run do, and what they expect of each answer.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { modernRequest } from "../clients/plain.mjs";
import { tokens } from "../harness/replicas.mjs";

const extensions = { "io.modelcontextprotocol/tasks": {} };
/** A task may be left alone for a minute after its upstream has been frozen. */
const TASK_TIMEOUT_MS = 180_000;

/** `record` has the `calls` by their tags, the `counts` of what has happened, and the `pids` of the child that sleeps. */
export function actingAs(caller, { replicas, file, env }, random, record) {
  const other = Object.keys(tokens).find((name) => name !== caller);
  const count = (what) => record.counts.set(what, (record.counts.get(what) ?? 0) + 1);

  /** The response, which is empty if the replica was gone or was killed meanwhile. */
  async function ask(method, params, { as = caller, replica = random.choose(replicas) } = {}) {
    const sending = modernRequest(replica, method, params, { extensions, token: tokens[as] });
    const response = await sending.then((reply) => reply.last()).catch(() => undefined);
    if (!response) await sleep(50);
    return response ?? {};
  }

  function plan(upstream, tool, more) {
    const call = { tag: `${caller}-${record.calls.size}`, caller, upstream };
    record.calls.set(call.tag, call);
    return { call, params: { name: `${upstream}__${tool}`, arguments: { tag: call.tag, caller, ...more } } };
  }

  function checkResult(call, result) {
    const { tag, callers, pid } = JSON.parse(result.content[0].text);
    assert.equal(tag, call.tag, "a result reached another call");
    if (call.upstream === "own") assert.deepEqual(callers, [caller], "a child has served two callers");
    if (call.upstream === "sleepy") record.pids.add(pid);
    call.hasResult = true;
  }

  async function note(upstream, more) {
    const { call, params } = plan(upstream, "note", { sleepMs: random.below(100), ...more });
    const { result, error } = await ask("tools/call", params);
    if (result) checkResult(call, result);
    call.cannotHaveRun = error?.data?.retryable;
    count(result ? "calls that succeeded" : "calls that failed");
    return Boolean(result);
  }

  /** Gets one yes, and then races it at every replica, twice. */
  async function pay() {
    const { call, params } = plan(random.choose(["own", "pair"]), "pay");
    const refusal = (await ask("tools/call", params)).result?._meta["portico/refusal"];
    call.cannotHaveRun = true;
    if (!refusal?.request) return;
    const approval = ["approvals", refusal.request, "--approve", "--config", file];
    const answer = (...args) => promisify(execFile)(process.env.PORTICO_BIN, args, { env });
    await answer(...approval);
    call.cannotHaveRun = false;
    const racing = [...replicas, ...replicas].map((replica) => ask("tools/call", params, { replica }));
    const results = (await Promise.all(racing)).flatMap(({ result }) => result ?? []);
    for (const result of results.filter(({ isError }) => !isError)) {
      checkResult(call, result);
      count("approvals used");
    }
    // The losers have made a new request, and a caller may have only twenty.
    const left = new Set(results.flatMap(({ _meta }) => _meta["portico/refusal"]?.request ?? []));
    for (const request of left) await answer("approvals", request, "--decline", "--config", file);
    if (left.size > 0) await ask("tools/call", params);
  }

  /** No fault here takes an upstream's memory, so every task that was announced has to complete. */
  async function job() {
    const { call, params } = plan("pair", "job", { sleepMs: random.below(3000), asks: random.oneIn(2) });
    const taskId = (await ask("tools/call", params)).result?.taskId;
    if (!taskId) return;
    const stolen = await ask("tasks/get", { taskId }, { as: other });
    assert.equal(stolen.result, undefined, "another caller has read a task");
    for (const deadline = Date.now() + TASK_TIMEOUT_MS; ; await sleep(200)) {
      const { result: task = {}, error } = await ask("tasks/get", { taskId });
      const isLost =
        error?.code === -32602 || ["failed", "cancelled"].includes(task.status) || Date.now() > deadline;
      assert.ok(!isLost, `the task of ${call.tag} is lost: ${JSON.stringify(error ?? task)}`);
      if (task.status === "completed") {
        checkResult(call, task.result);
        return count("tasks completed");
      }
      for (const [key, { params }] of Object.entries(task.inputRequests ?? {})) {
        assert.equal(params.message, call.tag, "a question reached another task");
        await ask("tasks/update", { taskId, inputResponses: { [key]: { action: "accept", content: {} } } });
      }
    }
  }

  function act() {
    if (random.oneIn(20)) return pay();
    if (random.oneIn(8)) return job();
    if (random.oneIn(100)) return note("own", random.choose([{ crashes: true }, { freezeMs: 4000 }]));
    return note(random.choose(["own", "pair"]));
  }

  return { act, note };
}
