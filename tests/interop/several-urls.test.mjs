// Two copies of a server on the official SDK behind one upstream, of which one is killed under load.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as plain from "./clients/plain.mjs";
import { eventually } from "./harness/eventually.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { keyed } from "./harness/peers.mjs";
import { tokens } from "./harness/replicas.mjs";
import { runServer } from "./harness/server.mjs";

const CALLS_AT_ONCE = 8;

for (const mode of ["sessionless", "sessions"]) {
  for (const balance of ["failover", "round_robin"]) {
    test(`killing the first of two URLs fails only the calls that it held: ${mode}, ${balance}`, async (t) => {
      const servers = await Promise.all([1, 2].map(() => runServer(t, "keyed", keyed(mode))));
      const upstream = { name: "up", urls: servers.map(({ address }) => address), balance };
      const mcp = await startGateway(t, {
        clients: Object.entries(tokens).map(([name, token]) => ({ name, token })),
        upstreams: [{ ...upstream, headers: { key: "key-of-team" } }],
      });
      const gateway = { url: new URL(mcp).origin };
      const failures = [];
      let processes = [];
      let isDone = false;
      let killing;
      async function keepCalling(_, number) {
        const token = number % 2 ? tokens.ada : tokens.bob;
        while (!isDone) {
          const response = await plain.call(gateway, "up__team", {}, {}, { token });
          if (response.error) failures.push(response.error);
          else processes.push(plain.textOf(response).split(" ")[0]);
          // A dying process closes its connections one by one, so it could be given this client's next call too.
          if (response.error) await killing;
        }
      }
      const load = Promise.all(Array.from({ length: CALLS_AT_ONCE }, keepCalling));
      const takers = async () => {
        processes = [];
        await eventually(() => assert.ok(processes.length >= 200));
        return new Set(processes).size;
      };
      try {
        const expected = balance === "failover" ? [1] : mode === "sessions" ? [1, 2] : [2];
        await eventually(async () => assert.ok(expected.includes(await takers())));
        assert.deepEqual(failures, []);

        killing = servers[0].stop("SIGKILL");
        await killing;
        await takers();
        assert.equal(await takers(), 1);
      } finally {
        isDone = true;
        await load;
      }
      assert.ok(failures.length <= CALLS_AT_ONCE, JSON.stringify(failures));
      for (const { data } of failures) {
        assert.deepEqual([data.reason, data.retryable], ["upstream_disconnected", false]);
      }
    });
  }
}
