// Limits are one budget for all replicas, and each replica's own while the store is away.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as plain from "./clients/plain.mjs";
import { commandsFor } from "./harness/commands.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { controllable } from "./harness/peers.mjs";
import { startReplicas } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";
import { STORE_PASSWORD } from "./harness/valkey.mjs";

const { answer, answering, call, openSession, request, textOf, toolCall } = plain;
const NEVER = 0.0001;
const own = { slow: "slow-0123456789abcdefghij", single: "single-0123456789abcdefghij" };

async function start(t, options) {
  const url = await startServer(t, "controllable", controllable("http"));
  const upstreams = Object.entries({
    free: {},
    rated: { rate_limit: { rps: NEVER, burst: 5 } },
    paced: { rate_limit: { rps: 20, burst: 1 }, queue_timeout: "60s" },
    capped: { max_concurrent: 1 },
    queued: { max_concurrent: 1, queue_timeout: "60s" },
    ...Object.fromEntries(
      [1, 2, 3, 4].map((it) => [`scarce${it}`, { rate_limit: { rps: NEVER, burst: 1 } }]),
    ),
  }).map(([name, limits]) => ({ name, url, protocol: "legacy", instance: "shared", ...limits }));
  const clients = [
    { name: "slow", token: own.slow, rate_limit: { rps: NEVER, burst: 2 } },
    { name: "single", token: own.single, max_concurrent: 1 },
  ];
  return startReplicas(t, () => ({ queue_timeout: "0s", upstreams, clients }), options);
}

/** "ok", or why a call was refused. */
async function attempt(replica, upstream, token) {
  const response = await call(replica, `${upstream}__echo`, { text: "ok" }, {}, { token });
  return response.error?.data.reason ?? textOf(response);
}

async function passing(targets, upstream, token) {
  const outcomes = await Promise.all(targets.map((replica) => attempt(replica, upstream, token)));
  assert.deepEqual(
    outcomes.filter((it) => it !== "ok" && it !== "rate_limit"),
    [],
  );
  return outcomes.filter((it) => it === "ok").length;
}

/** Holds a slot until the function that it returns is called. */
async function hold(replica, upstream, { gate, held, open }, token) {
  const holding = call(replica, `${upstream}__hold`, { gate }, {}, { token }).catch((error) => ({ error }));
  await held();
  return () => open().then(() => holding);
}

const times = (count, items) => Array(count).fill(items).flat();

test("limits among three replicas", async (t) => {
  const { store, replicas, gate } = await start(t);
  const [a, b, c] = replicas;

  await t.test("a burst is spent once, by an upstream and by a caller", async () => {
    assert.equal(await passing(times(10, replicas), "rated"), 5);
    assert.equal(await passing(times(10, replicas), "free", own.slow), 2);
    const { data } = (await call(b, "rated__echo", { text: "" })).error;
    assert.ok(data.retryAfterMs > 9_000_000 && data.retryAfterMs <= 10_000_000, JSON.stringify(data));
  });

  await t.test("calls wait for tokens", async () => {
    assert.equal(await passing(times(3, replicas), "paced"), 9);
  });

  await t.test("a slot is taken for all, and is free for all the moment that its call ends", async () => {
    for (const [upstream, token] of [["capped"], ["free", own.single]]) {
      const release = await hold(a, upstream, gate(), token);
      for (const replica of replicas)
        assert.equal(await attempt(replica, upstream, token), "concurrency_limit");
      await release();
      for (const replica of times(10, replicas)) assert.equal(await attempt(replica, upstream, token), "ok");
    }
  });

  await t.test("calls wait for a slot that another replica holds", async () => {
    const release = await hold(a, "queued", gate());
    const before = await store.commandCount();
    let isDone = false;
    const waiting = passing(times(3, [b, c]), "queued").finally(() => {
      isDone = true;
    });
    await eventually(async () => assert.ok((await store.commandCount()) > before + 100));
    assert.ok(!isDone);
    await release();
    assert.equal(await waiting, 6);
  });

  await t.test("a parked call keeps its one slot, and a cancelled call frees it", async () => {
    const asked = await call(a, "capped__ask", {});
    assert.equal(await attempt(b, "capped"), "concurrency_limit");
    assert.equal(textOf(await call(b, "capped__ask", {}, answering(asked, "Ada"))), "Ada");

    const callGate = gate();
    const hangUp = new AbortController();
    const holding = assert.rejects(call(c, "capped__hold", { gate: callGate.gate }, {}, hangUp));
    await callGate.held();
    hangUp.abort();
    await holding;
    await eventually(async () => assert.equal(await attempt(a, "capped"), "ok"));
  });

  await t.test("a dead replica's slot expires, and a live one's does not", async () => {
    const release = await hold(a, "free", gate(), own.single);
    const abandon = await hold(c, "capped", gate());
    await c.stop("SIGKILL");
    assert.equal(await attempt(b, "capped"), "concurrency_limit");
    await eventually(async () => assert.equal(await attempt(b, "capped"), "ok"));
    assert.equal(await attempt(b, "free", own.single), "concurrency_limit");
    await Promise.all([release(), abandon()]);
  });
});

test("the store goes away", async (t) => {
  const { store, replicas, gate, seeStore, config, env } = await start(t, { storeless: true });
  const [a, b, c] = replicas;
  const ping = async (session, target) => (await session.send(target, request("ping"))).status;

  await t.test("replicas start without it, say so, and find it when it comes", async () => {
    const portico = await commandsFor(await temporaryFolder(t), config, env);
    await seeStore(0);
    assert.match((await portico.run("doctor")).stdout, /cannot use the store/);
    assert.equal(await passing(times(2, replicas), "scarce1"), 3);
    await store.start();
    await seeStore(1);
    assert.doesNotMatch((await portico.run("doctor")).stdout, /cannot use the store/);
    assert.equal(await passing(times(2, replicas), "scarce2"), 1);
    const events = await eventually(async () => {
      const lines = (await a.journal()).filter(({ event }) => event?.startsWith("store_"));
      assert.deepEqual(
        lines.map(({ event }) => event),
        ["store_unavailable", "store_recovered"],
      );
      return lines;
    });
    assert.match(events[0].detail, /cannot use the store at 127\.0\.0\.1:\d+: .*refused/);
  });

  const demote = () => store.command("CONFIG", "SET", "min-replicas-to-write", "1");
  const promote = () => store.command("CONFIG", "SET", "min-replicas-to-write", "0");
  for (const [how, leave, comeBack, scarce] of [
    ["is killed and comes back empty", store.stop, store.start, "scarce3"],
    ["is frozen", store.freeze, store.thaw, "scarce4"],
    ["takes no writes", demote, promote],
  ]) {
    await t.test(`it ${how}`, async (t) => {
      const session = await openSession(t, a);
      const ended = await openSession(t, a);
      const asking = await session.send(a, toolCall("free__ask"));
      const question = await asking.next();
      const parked = await call(a, "free__ask", {});
      const release = await hold(a, "capped", gate());
      await leave();

      // The first calls discover that the store is gone, and none of them fails because of it.
      assert.equal(await attempt(b, "capped"), "ok");
      await seeStore(0);
      assert.equal(await attempt(a, "capped"), "concurrency_limit");
      if (scarce) assert.equal(await passing(times(2, replicas), scarce), 3);
      // At two seconds each, these would outlast the signal.
      const signal = AbortSignal.timeout(60_000);
      for (const replica of times(25, [b, c])) {
        assert.equal(textOf(await call(replica, "capped__echo", { text: "ok" }, {}, { signal })), "ok");
      }
      for (const { url } of replicas) assert.equal((await fetch(`${url}/readyz`)).status, 200);

      assert.equal((await session.send(b, answer(question, "Ada"))).status, 503);
      const { error } = await call(b, "free__ask", {}, answering(parked, "Ada"));
      assert.deepEqual(error.data, { reason: "replica_unreachable", retryable: true });
      assert.equal(await ended.end(b), 204);
      assert.deepEqual([await ping(ended, b), await ping(ended, c)], [404, 200]);

      await comeBack();
      await seeStore(1);
      await eventually(async () => assert.equal(await attempt(b, "capped"), "concurrency_limit"));
      await eventually(async () => assert.equal(await ping(ended, c), 404));
      assert.equal((await session.send(b, answer(question, "Ada"))).status, 202);
      assert.equal(textOf(await asking.last()), "Ada");
      assert.equal(textOf(await call(b, "free__ask", {}, answering(parked, "Ada"))), "Ada");
      assert.equal(textOf(await release()), "released");
    });
  }

  await t.test("a wrong password is named as the cause, and the right one is shown nowhere", async () => {
    await store.command("ACL", "SETUSER", "portico", "resetpass", ">another");
    await c.stop("SIGKILL");
    await c.start();
    await c.seesStore(0);
    const journal = await eventually(async () => {
      const text = JSON.stringify(await c.journal());
      assert.match(text, /store_unavailable[^}]*(WRONGPASS|[Pp]assword)/);
      return text;
    });
    for (const form of [STORE_PASSWORD, encodeURIComponent(STORE_PASSWORD)])
      assert.ok(!journal.includes(form));
  });
});
