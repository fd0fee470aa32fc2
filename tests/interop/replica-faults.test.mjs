// The replicas' fault run: callers use their own children, approvals and tasks at three replicas, while those are killed
// and the upstreams freeze. FAULT_SECONDS says for how long, and FAULT_SEED chooses the calls and the faults.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { actingAs } from "./faults/callers.mjs";
import { seeded } from "./faults/random.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { ledger } from "./harness/peers.mjs";
import { startReplicas, tokens } from "./harness/replicas.mjs";
import { runServer } from "./harness/server.mjs";

const seconds = Number(process.env.FAULT_SECONDS ?? 30);
const seed = process.env.FAULT_SEED ?? "1";
const CLIENTS = 8;
const CALLERS = Object.keys(tokens);
const KEY = `\${caller.secrets.key}`;

function settings(file, urls) {
  const child = ledger("stdio", file);
  const personal = { caller_secrets: { key: "Your key" } };
  return {
    clients: CALLERS.map((name) => ({
      name,
      token: tokens[name],
      secrets: { key: `a-long-key-of-${name}` },
    })),
    call_timeout: "3s",
    health: { interval: "2s", timeout: "2s" },
    restart: { initial_backoff: "50ms", max_backoff: "500ms", max_attempts: 0 },
    rules: [{ name: "payments", tools: ["*/pay"], action: "approve" }],
    upstreams: [
      { name: "own", ...child, ...personal, env: { ...child.env, KEY } },
      { name: "sleepy", ...child, instance: "shared", idle_timeout: "1s" },
      { name: "pair", urls, balance: "round_robin", ...personal, headers: { key: KEY } },
    ],
  };
}

/** Each fault is over when its function returns. */
function faultsOf(replicas, servers, random) {
  const replace = (signal) => async () => {
    const replica = random.choose(replicas);
    await replica.stop(signal);
    await sleep(random.below(2000));
    await replica.start();
  };
  return {
    "replicas killed": replace("SIGKILL"),
    "replicas stopped": replace("SIGTERM"),
    async "servers frozen"() {
      const server = random.choose(servers);
      server.signal("SIGSTOP");
      await sleep(1000 + random.below(6000));
      server.signal("SIGCONT");
    },
  };
}

async function checkLedger(file, calls) {
  const runs = (await readFile(file, "utf8"))
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const byTag = Map.groupBy(runs, ({ tag }) => tag);
  for (const { tag, caller, upstream, hasResult, cannotHaveRun } of calls.values()) {
    const own = byTag.get(tag) ?? [];
    assert.ok(own.length <= (cannotHaveRun ? 0 : 1), `${tag} at ${upstream} has run ${own.length} times`);
    assert.ok(own.length === 1 || !hasResult, `${tag} has a result and has not run`);
    for (const { owner } of own)
      assert.equal(owner, upstream === "sleepy" ? undefined : caller, `the key of ${tag}`);
  }
}

test(`nothing is mixed up, repeated or lost in ${seconds} seconds of faults`, {
  timeout: (seconds + 400) * 1000,
}, async (t) => {
  const file = join(await temporaryFolder(t), "ledger.jsonl");
  const servers = await Promise.all(["one", "two"].map((name) => runServer(t, name, ledger("http", file))));
  const urls = servers.map(({ address }) => address);
  const site = await startReplicas(t, () => settings(file, urls), { callers: [] });
  const record = { calls: new Map(), counts: new Map(), pids: new Set() };
  const random = seeded(seed);
  const faults = Object.entries(faultsOf(site.replicas, servers, random));
  const expected = [
    ...faults.map(([name]) => name),
    "approvals used",
    "tasks completed",
    "calls that succeeded",
  ];

  const end = Date.now() + seconds * 1000;
  let hasFailed = false;
  // A slow machine goes on until it has seen one of everything, and the sleeping child has woken anew.
  const isOver = () =>
    Date.now() > end && expected.every((it) => record.counts.has(it)) && record.pids.size > 3;
  async function repeat(step) {
    try {
      for (let round = 0; !hasFailed && !isOver() && !t.signal.aborted; round++) await step(round);
    } catch (error) {
      hasFailed = true;
      throw error;
    }
  }
  const clients = Array.from({ length: CLIENTS }, (_, index) =>
    actingAs(CALLERS[index % CALLERS.length], site, seeded(`${seed} ${index}`), record),
  );
  const outcomes = await Promise.allSettled([
    ...clients.map((client) => repeat(client.act)),
    repeat(() => clients[0].note("sleepy").then(() => sleep(random.below(2000)))),
    repeat(async (round) => {
      const [name, inject] = faults[round] ?? random.choose(faults);
      await sleep(1000 + random.below(3000));
      await inject();
      record.counts.set(name, (record.counts.get(name) ?? 0) + 1);
    }),
  ]);
  t.diagnostic(JSON.stringify(Object.fromEntries(record.counts)));
  for (const { reason } of outcomes) assert.ifError(reason);

  for (const client of clients.slice(0, CALLERS.length)) {
    for (const upstream of ["own", "sleepy", "pair"])
      await eventually(async () => assert.ok(await client.note(upstream)));
  }
  await checkLedger(file, record.calls);
  assert.ok(record.counts.get("calls that succeeded") > (record.counts.get("calls that failed") ?? 0));
});
