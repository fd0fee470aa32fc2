// Callers' instances at a replica that is busy. That replica is `a`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually } from "./harness/eventually.mjs";
import { KINDS, nextOf, startPlacement } from "./harness/placement.mjs";

const MAX_CALLS = 16;
const MIB = 1 << 20;
/** So many idle sessions keep their streams for a minute. Any other closes its own unless a client listens. */
const LINGERING_STREAMS = 128;

test("a busy replica with callers' instances", async (t) => {
  const settings = { max_calls: MAX_CALLS, buffer_limit: 16 * MIB };
  const { config, replicas, gate, newCaller } = await startPlacement(t, [], settings);
  const [a, b, c] = replicas;

  await t.test("a session keeps its stream for a client that listened before its first call", async (t) => {
    const { url } = config.upstreams.find(({ name }) => name === "remote");
    const openStreams = async () => Number(await (await fetch(new URL("/open-streams", url))).text());
    /** Opens one more session, and waits until the server has no more than this many streams again. */
    async function idleSessionCloses(streams) {
      await newCaller().identity(a, "remote");
      await eventually(async () => assert.ok((await openStreams()) <= streams));
    }
    for (let count = 0; count < LINGERING_STREAMS; count++) await newCaller().identity(a, "remote");
    // Each replica's common instance has a stream too.
    const lingering = LINGERING_STREAMS + replicas.length;
    await eventually(async () => assert.equal(await openStreams(), lingering));
    await idleSessionCloses(lingering);

    const ada = newCaller();
    const stream = await (await ada.session(t, c)).listen(c);
    const { gate: path, open } = gate();
    await ada.says(a, "remote__later", { gate: path, text: "much later" });
    await idleSessionCloses(lingering + 1);
    await idleSessionCloses(lingering + 1);
    await open();
    assert.equal((await nextOf(stream, "notifications/message")).params.data, "much later");
  });

  /** A caller with instances at `a`, whose calls to `child` are held until the test ends. */
  async function callerWhoHolds(t) {
    const caller = newCaller();
    for (const kind of KINDS) await caller.identity(a, kind);
    async function hold(replica, args) {
      const { gate: path, held, open } = gate();
      const holding = caller.says(replica, "child__hold", { gate: path, ...args });
      t.after(() => Promise.all([open(), holding]));
      await held();
    }
    return { ...caller, hold };
  }

  await t.test("calls that pile up at one upstream leave room for passed calls to another", async (t) => {
    const ada = await callerWhoHolds(t);
    for (let count = 0; count < (MAX_CALLS * 3) / 4; count++) await ada.hold(replicas[count % 3]);
    const { error } = await ada.call(b, "child__echo", { text: "no room" });
    assert.match(error.message, /max_calls/);
    assert.equal(error.data.retryable, true);
    assert.equal(await ada.says(b, "remote__echo", { text: "room" }), "room");
  });

  await t.test("large calls that are passed to one upstream leave memory for another", async (t) => {
    const ada = await callerWhoHolds(t);
    const padding = "x".repeat(3 * MIB);
    for (const replica of [a, b]) await ada.hold(replica, { padding });
    const { error } = await ada.call(c, "child__echo", { text: "no room", padding });
    assert.match(error?.message ?? "", /buffer_limit/);
    assert.equal(await ada.says(c, "remote__echo", { text: "room", padding }), "room");
  });
});
