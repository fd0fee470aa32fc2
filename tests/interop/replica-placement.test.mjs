// A caller's instance runs at one replica, and works through every other as it does there. The replica that gets a
// caller's first call has its instance, which in these tests is `a`.

import assert from "node:assert/strict";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import * as plain from "./clients/plain.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { controllable, demo, fixture } from "./harness/peers.mjs";
import { exited, KINDS, nextOf, startPlacement } from "./harness/placement.mjs";
import { bearer, startReplicas } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";

const { answer, answering, notification, request, textOf, toolCall } = plain;
const CLOCK = { uri: "desk://clock" };
const HUGE = 3 << 20;

/** How often the store has run each command, apart from heartbeats and the harness's own. */
async function commands(store) {
  const counts = [
    ...(await store.command("INFO", "commandstats")).matchAll(/^cmdstat_([^:]+):calls=(\d+)/gm),
  ];
  const ignored = ["auth", "info", "ping", "setex", "pexpire", "config|resetstat"];
  return Object.fromEntries(
    counts.filter(([, name]) => !ignored.includes(name)).map(([, name, calls]) => [name, Number(calls)]),
  );
}

async function commandsDuring(store, work) {
  await store.command("CONFIG", "RESETSTAT");
  await work();
  return commands(store);
}

test("a caller's instance among three replicas", async (t) => {
  const fixtureUrl = await startServer(t, "fixture", fixture("http"));
  const pause = join(await temporaryFolder(t), "pause");
  const { command, args } = controllable();
  const unlessPaused = ["-c", 'while [ -e "$0" ]; do sleep 0.1; done; exec "$@"', pause, command, ...args];
  const deployment = await startPlacement(t, [
    {
      name: "verbatim",
      command: process.execPath,
      args: [join(import.meta.dirname, "servers/verbatim.mjs")],
    },
    { name: "hasty", command: "sh", args: unlessPaused, call_timeout: "4s", client_capabilities: ["roots"] },
    { name: "brief", ...controllable(), idle_timeout: "1s" },
    { name: "shared", ...demo(), instance: "shared" },
    { name: "sessionless", url: fixtureUrl, protocol: "modern" },
    { name: "modern", url: fixtureUrl, protocol: "modern", instance: "per_caller" },
  ]);
  const { store, replicas, gate, newCaller, claimCount } = deployment;
  const [a, b, c] = replicas;
  const [ada, bob] = [newCaller(), newCaller()];

  await t.test(
    "a shared upstream, a link with no session and a caller with no instance ask the store nothing",
    async () => {
      const used = await commandsDuring(store, async () => {
        for (const replica of replicas) {
          assert.equal(await ada.says(replica, "shared__echo", { text: "hello" }), "hello");
          assert.match(await ada.says(replica, "sessionless__test_simple_text"), /simple text/);
          assert.ok((await ada.ask(replica, request("tools/list"))).result.tools.length > 0);
        }
      });
      assert.deepEqual(used, {});
    },
  );

  await t.test("first calls that come to all replicas at once start one instance", async () => {
    for (const kind of KINDS) {
      const before = await claimCount();
      const callers = [newCaller(), newCaller()];
      const identities = await Promise.all(
        callers.map((it) => it.oneIdentity([...replicas, ...replicas], kind)),
      );
      assert.notEqual(identities[0], identities[1]);
      assert.equal(await claimCount(), before + 2);
    }
  });

  for (const kind of KINDS) {
    const tool = (name) => `${kind}__${name}`;
    for (const caller of [ada, bob]) await caller.identity(a, kind);

    await t.test(
      `${kind}: a call costs the store nothing at its replica, and two messages at another`,
      async () => {
        const identity = await ada.identity(b, kind);
        const call = (replica) => async () => assert.equal(await ada.identity(replica, kind), identity);
        // A call that a busy machine delays has its replica checked on, so the cheapest try counts.
        await eventually(async () => assert.deepEqual(await commandsDuring(store, call(a)), {}));
        await eventually(async () => assert.deepEqual(await commandsDuring(store, call(b)), { publish: 2 }));
      },
    );

    await t.test(`${kind}: progress and log messages arrive in order`, async (t) => {
      const counting = await plain.modernCall(b, tool("count"), { times: 500 }, {}, ada);
      const said = await counting.all();
      assert.equal(textOf(said.pop()), "counted");
      assert.deepEqual(
        said.map(({ params }) => params.progress),
        Array.from({ length: 500 }, (_, at) => at + 1),
      );
      const logging = await (await ada.session(t, c)).send(c, toolCall(tool("log")));
      const logged = (await logging.all()).map((it) => it.params?.data ?? textOf(it));
      assert.deepEqual(logged, ["info", "error", "logged"]);
    });

    await t.test(`${kind}: clients of both eras answer questions at any replica`, async (t) => {
      const session = await ada.session(t, a);
      const asking = await session.send(b, toolCall(tool("ask")));
      await session.send(c, answer(await asking.next(), "é".repeat(1 << 20)));
      assert.equal(textOf(await asking.last()).length, 1 << 20);

      const args = { rounds: 2 };
      const first = await ada.call(b, tool("ask"), args);
      const second = await ada.call(c, tool("ask"), args, answering(first, "Bob"));
      assert.equal(await ada.says(a, tool("ask"), args, answering(second, "Ada")), "Ada");
    });

    await t.test(`${kind}: a question that is withdrawn is withdrawn from the client`, async (t) => {
      const { gate: path, open } = gate();
      const session = await ada.session(t, a);
      const call = toolCall(tool("withdraw"), { gate: path });
      const asking = await session.send(b, call);
      const question = await asking.next();
      await open();
      assert.equal((await nextOf(asking, "notifications/cancelled")).params.requestId, question.id);
      await session.send(b, notification("notifications/cancelled", { requestId: call.id }));
    });

    await t.test(`${kind}: a cancellation and a hang-up reach the instance`, async (t) => {
      const cancelled = gate();
      const session = await ada.session(t, a);
      const holding = session.ask(b, toolCall(tool("hold"), { gate: cancelled.gate }, "held"));
      await cancelled.held();
      await session.send(c, notification("notifications/cancelled", { requestId: "held" }));
      await Promise.all([cancelled.cancelled(), holding]);

      const left = gate();
      const hangUp = new AbortController();
      const options = { token: ada.token, signal: hangUp.signal };
      const leaving = assert.rejects(plain.call(b, tool("hold"), { gate: left.gate }, {}, options));
      await left.held();
      hangUp.abort();
      await Promise.all([left.cancelled(), leaving]);
    });

    await t.test(`${kind}: a resource that it adds is its caller's at every replica`, async (t) => {
      const streams = await Promise.all(replicas.map(async (it) => (await ada.session(t, it)).listen(it)));
      const [loud, quiet] = ["loud", "quiet"].map((name) => `${kind}://${name}`);
      await ada.says(b, tool("add"), { uri: loud, description: "announced" });
      for (const stream of streams) await nextOf(stream, "notifications/resources/list_changed");
      await ada.says(b, tool("add"), { uri: quiet, description: "unannounced", quietly: true });

      const added = async (caller, replica) =>
        (await caller.resources(replica)).map(({ uri }) => uri).filter((uri) => uri.startsWith(kind));
      for (const replica of [c, b, a]) {
        const read = await ada.ask(replica, request("resources/read", { uri: loud }));
        assert.equal(read.result?.contents[0].text, "announced", JSON.stringify(read));
        assert.deepEqual(await added(ada, replica), [loud, quiet]);
        assert.deepEqual(await added(bob, replica), []);
      }
    });

    await t.test(`${kind}: a subscription at another replica gets updates until it ends`, async (t) => {
      const at = ({ url }) => ({ url, endpoint: `/mcp/${kind}` });
      const session = await ada.session(t, at(c));
      const stream = await session.listen(at(c));
      assert.deepEqual((await session.ask(at(c), request("resources/subscribe", CLOCK))).result, {});
      for (const _ of [1, 2])
        assert.deepEqual((await nextOf(stream, "notifications/resources/updated")).params, CLOCK);
      assert.equal(await bob.says(c, tool("ticking")), "false");
      await session.ask(at(b), request("resources/unsubscribe", CLOCK));
      await eventually(async () => assert.equal(await ada.says(b, tool("ticking")), "false"));
    });

    await t.test(
      `${kind}: what it says or asks outside a call reaches its caller's stream alone`,
      async (t) => {
        const [eve, max] = [newCaller(), newCaller()];
        async function later(caller, text) {
          const { gate: path, open } = gate();
          await caller.says(a, tool("later"), { gate: path, text });
          await open();
        }
        const session = await eve.session(t, c);
        const hers = await session.listen(c);
        const his = await (await max.session(t, c)).listen(c);
        await later(eve, "for Eve");
        assert.equal((await nextOf(hers, "notifications/message")).params.data, "for Eve");
        await later(eve);
        await session.send(b, answer(await nextOf(hers, "elicitation/create"), "Eve"));
        await eventually(async () => assert.equal(await eve.says(b, tool("name")), "Eve"));

        await later(max, "for Max");
        assert.equal((await his.next()).params.data, "for Max");
      },
    );

    await t.test(`${kind}: a log level reaches its caller's instance alone`, async (t) => {
      await (await ada.session(t, b)).ask(b, request("logging/setLevel", { level: "debug" }));
      assert.equal(await ada.says(c, tool("level")), "debug");
      assert.notEqual(await bob.says(c, tool("level")), "debug");
    });
  }

  await t.test("a change of roots reaches its caller's instance alone", async () => {
    // On a busy machine a start may outlast this upstream's call_timeout.
    for (const caller of [ada, bob]) await eventually(() => caller.identity(a, "hasty"));
    await ada.ask(b, notification("notifications/roots/list_changed"));
    await eventually(async () => assert.equal(await ada.says(c, "hasty__root-changes"), "1"));
    assert.equal(await bob.says(c, "hasty__root-changes"), "0");
  });

  await t.test("parameters, results and trace context keep their bytes, small or huge", async () => {
    // Valkey disconnects a subscriber that has this much waiting.
    await store.command("CONFIG", "SET", "client-output-buffer-limit", `pubsub ${HUGE / 4} 0 0`);
    const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    for (const padding of ["", "é".repeat(HUGE / 2)]) {
      const args = String.raw`{"z":9007199254740993, "f":[0.60,1e400],"s":"\u0041\/\ud83d${padding}"}`;
      const params = `{"name":"verbatim__quote","arguments":${args},"_meta":{"mine":1.50}}`;
      const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":${params}}`;
      const headers = { ...bearer(ada.token), "content-type": "application/json", traceparent };
      for (const { url } of [a, b]) {
        const quoted = await (await fetch(`${url}/mcp`, { method: "POST", headers, body })).text();
        for (const part of [`"arguments":${args}`, `"mine":1.50`, traceparent]) {
          assert.ok(quoted.includes(part), quoted.slice(0, 500));
        }
      }
    }
    assert.equal(await store.command("KEYS", "*:parcel:*"), "");
  });

  await t.test("parameters may have line breaks between their members", async () => {
    const headers = { ...bearer(ada.token), "content-type": "application/json" };
    for (const text of ["short", "long".repeat(HUGE / 16)]) {
      const body = JSON.stringify(toolCall("child__echo", { text, more: [1] }), null, 2);
      const response = await fetch(`${b.url}/mcp`, { method: "POST", headers, body });
      assert.ok((await response.text()).includes(`"text":"${text}"`));
    }
  });

  await t.test("a modern upstream gets its headers, and asks clients of both eras for input", async (t) => {
    await ada.call(a, "modern__test_simple_text");
    for (const sdk of [sdks.typeScriptV1, sdks.typeScriptV2Modern]) {
      const client = await sdk.connect(t, { url: `${b.url}/mcp`, headers: bearer(ada.token) });
      const says = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
      await client.listTools();
      assert.match(await says("modern__test_input_required_result_multi_round", {}), /^Ada likes/);
      assert.match(await says("modern__test_x_mcp_header", { region: "north" }), /north/);
    }
  });

  await t.test("a call that times out is cancelled, and is journalled once, where it came in", async () => {
    const { gate: path, cancelled } = gate();
    const { error } = await ada.call(b, "hasty__hold", { gate: path });
    assert.deepEqual(error.data, { reason: "timeout", retryable: false });
    await cancelled();
    const lines = async (replica) =>
      (await replica.journal()).filter((it) => it.upstream === "hasty" && it.tool === "hold");
    await eventually(async () => assert.equal((await lines(b)).length, 1));
    assert.deepEqual(await lines(a), []);
  });

  await t.test("a call that times out while its instance starts says that it has not run", async () => {
    await writeFile(pause, "");
    const eve = newCaller();
    for (const { error } of await Promise.all(replicas.map((it) => eve.call(it, "hasty__identity")))) {
      assert.deepEqual(error.data, { reason: "timeout", retryable: true });
    }
    await rm(pause);
  });

  await t.test("an error keeps its blame, and a call that may have run is not repeated", async () => {
    const [here, there] = await Promise.all(
      [a, b].map((it) => ada.call(it, "child__count", { times: { valueOf: 1, toString: 1 } })),
    );
    assert.match(there.error.message, /primitive/);
    assert.deepEqual(there.error, here.error);

    const { error } = await bob.call(b, "child__exit");
    assert.deepEqual(error.data, { reason: "upstream_disconnected", retryable: false });
    await bob.oneIdentity(replicas, "child");
  });

  await t.test("an instance that ends gives up its claim and its lists", async () => {
    const before = await claimCount();
    const identity = await ada.identity(a, "brief");
    await ada.says(b, "brief__add", { uri: "brief://note" });
    await exited(identity);
    await eventually(async () => assert.equal(await claimCount(), before));
    assert.ok((await ada.resources(b)).every(({ uri }) => uri !== "brief://note"));
    assert.notEqual(await ada.oneIdentity(replicas, "brief"), identity);
  });

  await t.test("a secret that only the instance's replica knows is redacted", async () => {
    const secret = "known-to-one-replica-0123";
    const isRedacted = (text) => assert.match(text, /^\[SECRET_REDACTED/);
    const echo = (replica) => ada.says(replica, "child__echo", { text: secret });
    await deployment.reload(a, { redact: { values: [secret] } }, async () => isRedacted(await echo(a)));
    isRedacted(await echo(b));
    assert.equal(await ada.says(b, "shared__echo", { text: secret }), secret);

    await ada.says(b, "child__add", { uri: "child://secret", description: secret });
    await ada.says(b, "child__add", { uri: `child://${secret}` });
    const listed = await ada.resources(c);
    isRedacted(listed.find(({ uri }) => uri === "child://secret").description);
    assert.ok(!JSON.stringify(listed).includes(secret));
  });
});

test("with one caller each replica has its own instance, unless it is per_caller", async (t) => {
  const upstreams = [
    { name: "auto", ...controllable() },
    { name: "placed", ...controllable(), instance: "per_caller" },
  ];
  const { store, replicas } = await startReplicas(t, () => ({ upstreams }), { callers: ["ada"] });
  const identities = async (upstream) =>
    new Set(
      await Promise.all(
        replicas.map(async (it) => textOf(await plain.call(it, `${upstream}__identity`, {}))),
      ),
    );
  const before = await store.commandCount();
  assert.equal((await identities("auto")).size, 3);
  assert.equal(await store.commandCount(), before);
  assert.equal((await identities("placed")).size, 1);
});
