// When the replica that has a caller's instance, or the store, is gone, a new instance starts and calls go on.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as plain from "./clients/plain.mjs";
import { eventually } from "./harness/eventually.mjs";
import { exited, KINDS, nextOf, startPlacement } from "./harness/placement.mjs";

const { answering, request, textOf } = plain;
const CLOCK = { uri: "desk://clock" };
const MAY_HAVE_RUN = { reason: "upstream_disconnected", retryable: false };

test("a caller's instance when things fail", async (t) => {
  const deployment = await startPlacement(t);
  const { store, replicas, gate, newCaller, claimCount, seeStore } = deployment;
  const [a, b, c] = replicas;

  await t.test(
    "a killed replica fails its calls in flight, and the next call starts a new instance",
    async () => {
      const ada = newCaller();
      const before = await Promise.all(KINDS.map((kind) => ada.identity(a, kind)));
      await ada.says(b, "child__add", { uri: "child://note" });
      const gates = KINDS.map(gate);
      const holding = KINDS.map((kind, at) => ada.call(b, `${kind}__hold`, { gate: gates[at].gate }));
      await Promise.all(gates.map((it) => it.held()));
      for (const kind of KINDS) await ada.identity(c, kind);
      await a.stop("SIGKILL");

      for (const { error } of await Promise.all(holding)) {
        assert.match(error.message, /runs at another replica, which has stopped.*may have run/);
        assert.deepEqual(error.data, MAY_HAVE_RUN);
      }
      assert.ok((await ada.resources(b)).every(({ uri }) => uri !== "child://note"));
      const after = await Promise.all(KINDS.map((kind) => ada.oneIdentity([c, b], kind)));
      assert.ok(after.every((identity) => !before.includes(identity)));
      await a.start();
      assert.deepEqual(await Promise.all(KINDS.map((kind) => ada.oneIdentity(replicas, kind))), after);
      assert.equal(await claimCount(), 2);
    },
  );

  await t.test("a replica that starts later shows a caller's own lists", async () => {
    const ada = newCaller();
    await ada.says(b, "remote__add", { uri: "remote://note" });
    await a.stop("SIGKILL");
    await a.start();
    assert.ok((await ada.resources(a)).some(({ uri }) => uri === "remote://note"));
  });

  await t.test("a subscription moves with its instance", async (t) => {
    const ada = newCaller();
    await ada.identity(a, "remote");
    const endpoint = { url: b.url, endpoint: "/mcp/remote" };
    const session = await ada.session(t, endpoint);
    await session.ask(endpoint, request("resources/subscribe", CLOCK));
    await a.stop("SIGKILL");
    await eventually(async () => assert.equal(await ada.says(c, "remote__ticking"), "true"));
    await nextOf(await session.listen(endpoint), "notifications/resources/updated");
    await session.end(endpoint);
    await a.start();
  });

  await t.test("a call is cancelled if the replica that passed it is killed", async () => {
    const ada = newCaller();
    const identity = await ada.identity(b, "remote");
    const { gate: path, held, cancelled } = gate();
    const holding = assert.rejects(ada.call(a, "remote__hold", { gate: path }));
    await held();
    await a.stop("SIGKILL");
    await Promise.all([cancelled(), holding]);
    await a.start();
    assert.equal(await ada.oneIdentity(replicas, "remote"), identity);
  });

  await t.test(
    "a replica that stops finishes the calls passed to it, and leaves new ones to others",
    async () => {
      const ada = newCaller();
      const identity = await ada.identity(a, "child");
      const { gate: path, held, open } = gate();
      const holding = ada.says(b, "child__hold", { gate: path });
      await held();
      const parked = await ada.call(b, "child__ask");
      const stopped = a.stop("SIGTERM");
      await eventually(async () => assert.notEqual(await ada.identity(c, "child"), identity));
      assert.equal(await ada.says(c, "child__ask", {}, answering(parked, "Ada")), "Ada");
      await open();
      assert.equal(await holding, "released");
      assert.equal(await stopped, 0);
      await a.start();
      await ada.oneIdentity(replicas, "child");
    },
  );

  await t.test("a rolling restart under load fails no call", async () => {
    const callers = [newCaller(), newCaller()];
    const balancer = { url: deployment.publicUrl };
    let isRolling = true;
    async function load(caller, kind) {
      while (isRolling) assert.equal(await caller.says(balancer, `${kind}__echo`, { text: "up" }), "up");
    }
    async function roll() {
      for (const replica of replicas) {
        assert.equal(await replica.stop("SIGTERM"), 0);
        await replica.start();
      }
    }
    for (const kind of KINDS) await Promise.all(callers.map((caller) => caller.identity(a, kind)));
    const loads = callers.flatMap((caller) => KINDS.map((kind) => load(caller, kind)));
    const rolling = roll().finally(() => {
      isRolling = false;
    });
    const outcomes = await Promise.allSettled([rolling, ...loads]);
    assert.deepEqual(
      outcomes.filter(({ status }) => status === "rejected"),
      [],
    );
    for (const kind of KINDS) await Promise.all(callers.map((caller) => caller.oneIdentity(replicas, kind)));
  });

  await t.test("a replica that hangs loses the instances that were needed, and keeps the rest", async (t) => {
    const [ada, bob] = [newCaller(), newCaller()];
    const lost = await ada.identity(a, "child");
    const kept = await bob.identity(a, "remote");
    a.signal("SIGSTOP");
    t.after(() => a.signal("SIGCONT"));
    assert.deepEqual((await ada.call(b, "child__identity")).error.data, MAY_HAVE_RUN);
    const started = await ada.oneIdentity([b, c], "child");
    assert.notEqual(started, lost);

    a.signal("SIGCONT");
    await exited(lost);
    assert.equal(await ada.oneIdentity(replicas, "child"), started);
    assert.equal(await bob.oneIdentity(replicas, "remote"), kept);
  });

  await t.test(
    "without the store each replica has an instance, and afterwards the first one stays",
    async () => {
      const [ada, bob] = [newCaller(), newCaller()];
      const first = await ada.identity(a, "child");
      const { gate: path, held, cancelled } = gate();
      const holding = ada.call(b, "child__hold", { gate: path });
      await held();
      await store.stop();
      await seeStore(0);
      assert.deepEqual((await holding).error.data, MAY_HAVE_RUN);
      await cancelled();

      assert.equal(await ada.identity(a, "child"), first);
      const second = await ada.identity(b, "child");
      assert.notEqual(second, first);
      const his = await Promise.all(replicas.map((replica) => bob.identity(replica, "remote")));
      assert.equal(new Set(his).size, 3);

      await store.start();
      await exited(second);
      assert.equal(await ada.oneIdentity(replicas, "child"), first);
      assert.ok(his.includes(await eventually(() => bob.oneIdentity(replicas, "remote"))));
    },
  );

  await t.test("a store that is emptied is told again where the instances are", async () => {
    const ada = newCaller();
    const identity = await ada.identity(a, "remote");
    const before = await claimCount();
    await store.command("FLUSHALL");
    await eventually(async () => assert.equal(await claimCount(), before));
    assert.equal(await ada.oneIdentity(replicas, "remote"), identity);
  });

  await t.test("replicas whose settings differ serve each call once", async () => {
    const [ada, bob] = [newCaller(), newCaller()];
    const identity = await ada.oneIdentity([a], "child");
    await bob.identity(a, "remote");
    for (const replica of [b, c])
      await Promise.all([ada.identity(replica, "child"), bob.identity(replica, "remote")]);

    const upstreams = [{ ...deployment.config.upstreams[0], instance: "shared" }];
    await deployment.reload(a, { upstreams }, async () =>
      assert.ok((await bob.call(a, "remote__identity")).error),
    );
    const own = await ada.oneIdentity([b, c], "child");
    assert.ok(![identity, textOf(await bob.call(a, "child__identity"))].includes(own));
    await bob.oneIdentity([b, c], "remote");
    await exited(identity);
  });
});
