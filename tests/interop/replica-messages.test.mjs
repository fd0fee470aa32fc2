// Whatever lives in one replica is reachable from all. Each test chooses which replica gets each message.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as plain from "./clients/plain.mjs";
import { eventually } from "./harness/eventually.mjs";
import { controllable } from "./harness/peers.mjs";
import { bearer, startReplicas, tokens } from "./harness/replicas.mjs";

const { answer, answering, call, notification, openSession, request, textOf, toolCall } = plain;
const CLOCK = { uri: "desk://clock" };
const HUGE = 3 << 20;

const config = {
  profiles: [
    { name: "echoes", allow: ["cut/echo"] },
    { name: "others", deny: ["cut/echo"] },
  ],
  upstreams: [
    { name: "desk", ...controllable(), instance: "shared" },
    {
      name: "cut",
      ...controllable(),
      max_result_bytes: 600,
      instance: "per_caller",
      client_capabilities: ["roots"],
    },
  ],
};

test("three replicas", async (t) => {
  const { store, replicas, gate, seeStore } = await startReplicas(t, () => config);
  const [a, b, c] = replicas;
  const ping = async (session, target) => (await session.send(target, request("ping"))).status;
  async function noStoredPayloads() {
    const payloadKeys = () => store.command("KEYS", "*:parcel:*");
    // Stored payloads also expire, and the test must not pass for that reason.
    for (const key of (await payloadKeys()).split("\n")) await store.command("PERSIST", key);
    await eventually(async () => assert.equal(await payloadKeys(), ""));
  }
  const cancel = (requestId) => notification("notifications/cancelled", { requestId });

  await t.test("an ordinary call in either era costs the store nothing", async (t) => {
    const before = await store.commandCount();
    const session = await openSession(t, a);
    for (const replica of [...replicas, ...replicas]) {
      await session.send(replica, notification("notifications/initialized"));
      assert.ok((await session.ask(replica, request("tools/list"))).result.tools.length > 0);
      assert.equal(textOf(await session.ask(replica, toolCall("desk__echo", { text: "old" }))), "old");
      assert.equal(textOf(await call(replica, "desk__echo", { text: "new" })), "new");
      assert.equal(
        (await plain.post(`${replica.url}/desk/tools/echo`, { text: "rest" }, bearer())).status,
        200,
      );
    }
    // Nor does an answer that reaches the replica which asked.
    const asking = await session.send(b, toolCall("desk__ask"));
    await session.send(b, answer(await asking.next(), "Ada"));
    assert.equal(textOf(await asking.last()), "Ada");
    assert.equal(
      textOf(await call(c, "desk__ask", {}, answering(await call(c, "desk__ask", {}), "Ada"))),
      "Ada",
    );
    assert.equal(await store.commandCount(), before);

    await session.end(a);
    assert.ok((await store.commandCount()) > before, "the count misses commands");
  });

  await t.test("an answer reaches its question, alone, in a batch, malformed or huge", async (t) => {
    const session = await openSession(t, a, "2025-03-26");
    async function ask(reply, status) {
      const asking = await session.send(a, toolCall("desk__ask"));
      assert.equal((await session.send(b, reply(await asking.next()))).status, status);
      return asking.last();
    }
    assert.equal(textOf(await ask((question) => answer(question, "Ada"), 202)), "Ada");
    assert.equal(textOf(await ask((question) => [answer(question, "Bob")], 202)), "Bob");
    assert.match(
      (await ask(({ id }) => ({ jsonrpc: "2.0", id, result: 7 }), 400)).error.message,
      /Invalid message/,
    );
    assert.equal(textOf(await ask((question) => answer(question, "é".repeat(1 << 20)), 202)).length, 1 << 20);
  });

  await t.test("a parked call is resumed from any replica, once, and by its own caller alone", async () => {
    const args = { rounds: 2 };
    const first = await call(a, "desk__ask", args);
    const stolen = await call(b, "desk__ask", args, answering(first, "Eve"), { token: tokens.bob });
    assert.match(stolen.error.message, /from another request/);

    const second = await call(b, "desk__ask", args, answering(first, "Bob"));
    const [progress, response] = await (
      await plain.modernCall(c, "desk__ask", args, answering(second, "Ada"))
    ).all();
    assert.deepEqual(progress.params, { progressToken: "mine", progress: 1 });
    assert.equal(textOf(response), "Ada");
    assert.match(
      (await call(b, "desk__ask", args, answering(second, "Ada"))).error.message,
      /has been answered/,
    );
  });

  await t.test("a huge retry and its huge result pass, and leave nothing in the store", async () => {
    // Valkey disconnects a subscriber that has this much waiting.
    await store.command("CONFIG", "SET", "client-output-buffer-limit", `pubsub ${HUGE / 4} 0 0`);
    const args = { times: HUGE };
    const asked = await call(a, "desk__ask", args);
    const retry = { ...answering(asked, "x"), padding: "x".repeat(HUGE) };
    assert.equal(textOf(await call(b, "desk__ask", args, retry)).length, HUGE);
    await noStoredPayloads();
  });

  await t.test("huge messages that are for nobody leave nothing either", async (t) => {
    const session = await openSession(t, a);
    const huge = "x".repeat(HUGE);
    const nowhere = `${"0".repeat(12)}-id`;
    assert.equal((await session.send(a, answer({ id: 1 }, huge))).status, 202);
    const posted = await plain.post(
      `${a.url}/message?sessionId=${nowhere}`,
      request("ping", { huge }),
      bearer(),
    );
    assert.equal(posted.status, 404);
    assert.match((await call(a, "desk__ask", { huge }, { requestState: nowhere })).error.message, /lost/);
    await noStoredPayloads();
  });

  await t.test("hanging up on a retry cancels the call where it runs", async () => {
    const { held, cancelled, ...callGate } = gate();
    const args = { gate: callGate.gate };
    const hangUp = new AbortController();
    await plain.modernCall(b, "desk__ask", args, answering(await call(a, "desk__ask", args), "Ada"), hangUp);
    await held();
    hangUp.abort();
    await cancelled();
  });

  await t.test("a cancellation reaches its call, unless two calls have the id", async (t) => {
    const session = await openSession(t, a);
    const one = gate();
    const other = gate();
    const hold = (replica, { gate }) => session.ask(replica, toolCall("desk__hold", { gate }, "same"));
    const first = hold(a, one);
    const second = hold(b, other);
    await Promise.all([one.held(), other.held()]);
    for (const replica of replicas) await session.send(replica, cancel("same"));
    await one.open();
    assert.equal(textOf(await first), "released");

    await session.send(c, cancel("same"));
    await other.cancelled();
    assert.equal(await second, undefined);
  });

  for (const [way, query, headers] of [
    ["a token", "", bearer()],
    ["the ticket of ?key=", `?key=${tokens.ada}`, {}],
  ]) {
    await t.test(`a /message POST reaches its stream, with ${way}`, async () => {
      const hangUp = new AbortController();
      const stream = plain.messages(await fetch(`${a.url}/sse${query}`, { headers, signal: hangUp.signal }));
      const path = await stream.data();
      const post = async ({ url }, body, as = headers) => (await plain.post(url + path, body, as)).status;

      assert.equal(await post(b, plain.greeting()), 202);
      assert.ok((await stream.next()).result.serverInfo);
      await post(c, toolCall("desk__ask"));
      await post(b, answer(await stream.next(), "Ada"));
      assert.equal(textOf(await stream.next()), "Ada");
      assert.equal(await post(b, { nonsense: true }), 400);
      assert.equal(await post(b, request("ping"), bearer(tokens.bob)), 404);

      hangUp.abort();
      await eventually(async () => assert.equal(await post(c, request("ping")), query ? 401 : 404));
    });
  }

  await t.test("a cut result is read on at any replica, by its own caller alone", async () => {
    const whole = "0123456789".repeat(150);
    let read = "";
    let page = textOf(await call(a, "cut__echo", { text: whole }));
    let turn = 0;
    const [, handle] = /handle "([^"]+)"/.exec(page);
    for (let cut = /\n\[truncated.* (\d+)\]$/; cut.test(page); turn++) {
      read += page.replace(cut, "");
      page = textOf(
        await call([b, c][turn % 2], "gate_read_result", { handle, offset: Number(cut.exec(page)[1]) }),
      );
    }
    assert.equal(read + page, whole);

    const rest = async (offset, token) =>
      (await fetch(`${b.url}/results/${handle}?offset=${offset}`, { headers: bearer(token) })).status;
    assert.deepEqual([await rest(0), await rest(9999), await rest(0, tokens.bob)], [200, 400, 404]);

    const reading = toolCall("gate_read_result", { handle });
    const at = async (profile) => (await plain.post(`${b.url}/mcp/${profile}`, reading, bearer())).json();
    assert.match(textOf(await at("echoes")), /^0123456789/);
    assert.match((await at("others")).error.message, /handle/);
  });

  await t.test("a change of roots reaches the caller's instance from any replica", async () => {
    // Ada's instances are those of a modern client by now.
    const as = bearer(tokens.bob);
    const changes = async ({ url }) =>
      textOf(await (await plain.post(`${url}/mcp`, toolCall("cut__root-changes"), as)).json());
    for (const replica of replicas) assert.equal(await changes(replica), "0");
    await plain.post(`${b.url}/mcp`, notification("notifications/roots/list_changed"), as);
    for (const replica of replicas) await eventually(async () => assert.equal(await changes(replica), "1"));
  });

  await t.test("subscriptions follow the stream, and a new stream ends the old", async (t) => {
    const session = await openSession(t, a);
    const first = await session.listen(a);
    assert.deepEqual((await session.ask(b, request("resources/subscribe", CLOCK))).result, {});
    assert.deepEqual((await first.next()).params, CLOCK);

    const second = await session.listen(c);
    await first.all();
    assert.deepEqual((await second.next()).params, CLOCK);

    await session.ask(a, request("resources/unsubscribe", CLOCK));
    assert.equal(await store.command("KEYS", "*:shelf:subscriptions"), "");
    for (const replica of replicas) {
      await eventually(async () => assert.equal(textOf(await call(replica, "desk__ticking", {})), "false"));
    }
    await session.end(b);
    await second.all();
  });

  await t.test("one caller cannot fill the store of subscriptions", async (t) => {
    async function subscribed(token) {
      const session = await openSession(t, a, undefined, bearer(token));
      await session.ask(a, request("resources/subscribe", CLOCK));
      return session;
    }
    const sessions = [await subscribed(tokens.ada)];
    const tableKey = await store.command("KEYS", "*:shelf:subscriptions");
    // These stand for sessions whose clients have left without a DELETE.
    await store.command(
      "EVAL",
      "for n = 1, 65536 - 300 do redis.call('HSET', KEYS[1], n, '') end",
      "1",
      tableKey,
    );
    while (sessions.length <= 300) sessions.push(await subscribed(tokens.ada));
    assert.equal(await store.command("HLEN", tableKey), String(65_536 - 300 + 1 + 256));

    sessions.push(await subscribed(tokens.bob));
    for (const session of sessions.slice(-2)) {
      assert.deepEqual((await (await session.listen(b)).next()).params, CLOCK);
    }
    for (const session of sessions) await session.end(a);
    await store.command("UNLINK", tableKey);
  });

  await t.test("an ended session and a log level hold everywhere, at a later replica too", async (t) => {
    const ended = await openSession(t, a);
    const quiet = await openSession(t, a);
    const { held, cancelled, ...callGate } = gate();
    const holding = ended.ask(a, toolCall("desk__hold", { gate: callGate.gate }));
    await held();
    assert.equal(await ended.end(b), 204);
    await Promise.all([cancelled(), holding]);
    await ping(quiet, a);
    await quiet.ask(b, request("logging/setLevel", { level: "error" }));

    async function assertKnownAt(replica) {
      assert.equal(await ping(ended, replica), 404);
      const said = await (await quiet.send(replica, toolCall("desk__log"))).all();
      assert.deepEqual(
        said.slice(0, -1).map(({ params }) => params.level),
        ["error"],
      );
    }
    for (const replica of replicas) await assertKnownAt(replica);
    await c.stop("SIGKILL");
    await c.start();
    await assertKnownAt(c);
  });

  await t.test("a replica that is stopping refuses connections, and still gets its answers", async (t) => {
    const session = await openSession(t, a);
    const asking = await session.send(c, toolCall("desk__ask"));
    const question = await asking.next();
    const stopped = c.stop("SIGTERM");
    await eventually(() => assert.rejects(fetch(`${c.url}/healthz`)));
    await session.send(a, answer(question, "Ada"));
    assert.equal(textOf(await asking.last()), "Ada");
    assert.equal(await stopped, 0);
    await c.start();
  });

  await t.test("a replica that is the last to find the store again is not taken for gone", async (t) => {
    const session = await openSession(t, a);
    const parked = await call(c, "desk__ask", {});
    const asking = await session.send(c, toolCall("desk__ask"));
    const question = await asking.next();
    await store.stop();
    await seeStore(0);
    c.signal("SIGSTOP");
    t.after(() => c.signal("SIGCONT"));
    await store.start();
    await a.seesStore(1);

    const answered = session.send(a, answer(question, "Bob"));
    const retried = call(a, "desk__ask", {}, answering(parked, "Ada"));
    // By the end of this, those two have most likely arrived.
    await call(a, "desk__echo", { text: "" });
    c.signal("SIGCONT");
    assert.equal(textOf(await retried), "Ada");
    assert.equal((await answered).status, 202);
    assert.equal(textOf(await asking.last()), "Bob");
    await seeStore(1);
  });

  await t.test("a replica that hangs fails only what it holds", async (t) => {
    const session = await openSession(t, a);
    const asked = await call(c, "desk__ask", {});
    c.signal("SIGSTOP");
    t.after(() => c.signal("SIGCONT"));
    const retry = call(a, "desk__ask", {}, answering(asked, "Ada"));
    const asking = await session.send(a, toolCall("desk__ask"));
    await session.send(b, answer(await asking.next(), "Ada"));
    assert.equal(textOf(await asking.last()), "Ada");
    assert.deepEqual((await retry).error.data, { reason: "replica_unreachable", retryable: false });
  });
});
