// Times a call that is passed to another replica against one that is not. docs/replicas.md has the command.

import assert from "node:assert/strict";
import { Agent, request } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { toolCall } from "./clients/plain.mjs";
import { demo } from "./harness/peers.mjs";
import { bearer, startReplicas } from "./harness/replicas.mjs";

const agent = new Agent({ keepAlive: true });
const headers = { ...bearer(), "content-type": "application/json" };

/** How many milliseconds a call takes. */
async function time({ url }, body) {
  const began = performance.now();
  const response = await new Promise((resolve, reject) =>
    request(`${url}/mcp`, { method: "POST", agent, headers }, resolve).on("error", reject).end(body),
  );
  const reply = await buffer(response);
  const elapsed = performance.now() - began;
  assert.ok(reply.subarray(0, 100).includes('"result"'), reply.subarray(0, 500).toString());
  return elapsed;
}

const median = (times) => Number(times.sort((a, b) => a - b)[times.length >> 1].toFixed(2));

test("the median time of a call, in milliseconds", async (t) => {
  t.after(() => agent.destroy());
  const { replicas } = await startReplicas(t, () => ({ upstreams: [{ name: "demo", ...demo() }] }));
  const [holder, other] = replicas;
  const table = {};
  for (const [name, bytes, rounds] of [
    ["5 bytes each way", 5, 2000],
    ["1 MiB each way", 1 << 20, 100],
  ]) {
    const body = Buffer.from(JSON.stringify(toolCall("demo__echo", { text: "x".repeat(bytes) })));
    const local = [];
    const passed = [];
    // They take turns, so that the machine's other work slows both alike.
    for (let round = 0; round < rounds; round++) {
      local.push(await time(holder, body));
      passed.push(await time(other, body));
    }
    table[name] = { local: median(local), passed: median(passed) };
  }
  console.table(table);
});
