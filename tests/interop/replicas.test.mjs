// Three replicas as people meet them: through nginx, with TLS, a path prefix and round-robin.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { sdks } from "./clients/index.mjs";
import * as plain from "./clients/plain.mjs";
import { logIn } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { startHosts, withPassword } from "./harness/browser-sign-in.mjs";
import { commandsFor } from "./harness/commands.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { ada, PASSWORD } from "./harness/password.mjs";
import { controllable, forge } from "./harness/peers.mjs";
import { startProtectedServer } from "./harness/protected-server.mjs";
import { bearer, startReplicas, tokens } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";
import { signIn } from "./harness/sign-in.mjs";

const { answering, call, textOf } = plain;

const says = async (client, name, args = {}) =>
  (await client.callTool({ name, arguments: args })).content[0].text;

async function assertWorks(client) {
  assert.equal(await says(client, "child__echo", { text: "hello" }), "hello");
  assert.equal(await says(client, "remote__ask", { rounds: 2 }), "Ada");
}

test("three replicas behind nginx", async (t) => {
  const repositories = await temporaryFolder(t);
  const deployment = await startReplicas(t, async () => ({
    login: { users: [ada()] },
    admin: { enabled: true, password: PASSWORD, terminal: true },
    // Never reached, but every call draws on them.
    rate_limit: { rps: 10_000 },
    max_concurrent: 100,
    upstreams: [
      { name: "child", ...controllable(), relay_url: await startServer(t, "forge", forge(repositories)) },
      {
        name: "remote",
        url: await startServer(t, "controllable", controllable("http")),
        protocol: "legacy",
        instance: "shared",
      },
    ],
  }));
  const { publicUrl, caFile, store, replicas, gate, seeStore } = deployment;
  const balancer = { url: publicUrl };
  const browser = await startBrowser(t, deployment);
  const host = await startHosts(t, browser, caFile);
  const clients = [];

  for (const sdk of Object.values(sdks)) {
    await t.test(`${sdk.name} signs in, calls, answers and refreshes its token`, async () => {
      const client = await sdk.signIn(t, `${publicUrl}/mcp`, host(t, withPassword));
      assert.equal(client.revision, sdk.revision);
      for (const _ of replicas) {
        await assertWorks(client);
        await client.invalidateToken();
      }
      await assertWorks(client);
      clients.push(client);
    });
  }

  await t.test("their calls were spread over all replicas", async () => {
    for (const replica of replicas) {
      await eventually(async () =>
        assert.ok((await replica.journal()).some(({ caller }) => caller === "user:ada")),
      );
    }
  });

  await t.test("a client of HTTP+SSE calls and answers", async (t) => {
    await assertWorks(
      await sdks.typeScriptV1.connect(t, { type: "sse", url: `${publicUrl}/sse`, headers: bearer() }),
    );
    await assertWorks(
      await sdks.typeScriptV1.connect(t, { type: "sse", url: `${publicUrl}/sse?key=${tokens.ada}` }),
    );
  });

  await t.test("git pushes and clones", async (t) => {
    const home = await temporaryFolder(t);
    const env = { PATH: process.env.PATH, HOME: home, GIT_CONFIG_NOSYSTEM: "1", GIT_SSL_CAINFO: caFile };
    const git = async (...args) => (await promisify(execFile)("git", args, { env, cwd: home })).stdout;
    const remote = `${publicUrl.replace("//", `//git:${tokens.ada}@`)}/child/http/project.git`;
    await git("init", "--bare", "--initial-branch=main", join(repositories, "project.git"));
    await git("init", "--initial-branch=main", "work");
    // More than git sends in one piece, and than nginx takes by default.
    await writeFile(join(home, "work/noise"), randomBytes(5 << 20));
    await git("-C", "work", "add", ".");
    await git(
      "-C",
      "work",
      "-c",
      "user.name=Ada",
      "-c",
      "user.email=ada@example.com",
      "commit",
      "--message=Noise",
    );
    await git("-C", "work", "push", remote, "main");
    await git("clone", remote, "copy");
    assert.equal(await git("-C", "copy", "rev-parse", "HEAD"), await git("-C", "work", "rev-parse", "HEAD"));
  });

  await t.test("a rolling restart under load fails no call", async () => {
    let isRolling = true;
    let rounds = 0;
    const rest = async () => {
      assert.equal((await plain.post(`${publicUrl}/child/tools/echo`, { text: "" }, bearer())).status, 200);
    };
    const load = [...clients.map((client) => () => assertWorks(client)), rest, rest].map(async (round) => {
      for (; isRolling; rounds++) await round();
    });
    async function roll() {
      for (const replica of replicas) {
        const before = rounds;
        assert.equal(await replica.stop("SIGTERM"), 0);
        await replica.start();
        assert.ok(rounds > before + load.length, "there was no load");
      }
    }
    const rolling = roll().finally(() => {
      isRolling = false;
    });
    const outcomes = await Promise.allSettled([rolling, ...load]);
    assert.deepEqual(
      outcomes.filter(({ status }) => status === "rejected"),
      [],
    );
  });

  await t.test("killing a replica fails only the calls that it held", async () => {
    const callGates = replicas.map(gate);
    const holding = replicas.map((replica, position) =>
      call(replica, "remote__hold", { gate: callGates[position].gate }).then(textOf, () => "failed"),
    );
    const parked = await Promise.all(replicas.map((replica) => call(replica, "remote__ask", {})));
    await Promise.all(callGates.map((callGate) => callGate.held()));
    await replicas[1].stop("SIGKILL");

    for (const client of clients) await assertWorks(client);
    await Promise.all(callGates.map((callGate) => callGate.open()));
    assert.deepEqual(await Promise.all(holding), ["released", "failed", "released"]);
    const [first, lost, last] = await Promise.all(
      parked.map((asked) => call(balancer, "remote__ask", {}, answering(asked, "Ada"))),
    );
    assert.deepEqual([textOf(first), textOf(last)], ["Ada", "Ada"]);
    assert.match(lost.error.message, /lost in a restart/);
    await replicas[1].start();
  });

  const admin = await browser.newPage(t);
  async function assertAdminGets(status) {
    for (const _ of replicas) {
      const cookie = (await admin.context().cookies())
        .map(({ name, value }) => `${name}=${value}`)
        .join("; ");
      const headers = { cookie, accept: "text/html" };
      assert.equal((await fetch(`${publicUrl}/admin`, { headers, redirect: "manual" })).status, status);
    }
  }

  await t.test("an admin's login holds at every replica", async () => {
    await assertAdminGets(303);
    await logIn(admin, `${publicUrl}/admin`);
    await admin.goto("about:blank");
    await assertAdminGets(200);
  });

  await t.test("the terminal's socket passes", async () => {
    await admin.goto(`${publicUrl}/admin/terminal`);
    await admin.getByText("Connected", { exact: true }).waitFor();
    await admin.goto("about:blank");
  });

  await t.test("without Valkey calls go on and sign-in fails closed, until it is back", async () => {
    const registration = { redirect_uris: ["http://127.0.0.1/callback"], token_endpoint_auth_method: "none" };
    const register = async () => (await plain.post(`${publicUrl}/oauth/register`, registration)).json();
    async function refresh({ refresh_token, access_token }) {
      const { client_id } = JSON.parse(Buffer.from(access_token.split(".")[1], "base64url"));
      const body = new URLSearchParams({ grant_type: "refresh_token", refresh_token, client_id });
      return (await fetch(`${publicUrl}/oauth/token`, { method: "POST", body })).status;
    }
    await store.command("SAVE");
    await store.stop();
    await seeStore(0);

    for (const client of clients) {
      for (const _ of replicas) assert.equal(await says(client, "child__echo", { text: "hello" }), "hello");
    }
    // A replica that starts now cannot know which grants are revoked.
    await replicas[0].stop("SIGKILL");
    await replicas[0].start();
    const statusOf = async (token) =>
      (await fetch(`${replicas[0].url}/mcps`, { headers: bearer(token) })).status;
    const signedIn = (await clients[0].tokens()).access_token;
    assert.deepEqual([await statusOf(signedIn), await statusOf(tokens.ada)], [503, 200]);
    assert.equal(await refresh(await clients[0].tokens()), 503);
    assert.equal((await register()).client_id, undefined);
    await assertAdminGets(503);

    await store.start();
    await seeStore(1);
    await eventually(async () => assert.equal(await statusOf(signedIn), 200));
    assert.ok((await register()).client_id);
    await assertAdminGets(200);
    for (const client of clients) {
      await client.invalidateToken();
      await assertWorks(client);
    }
  });

  await t.test("a record lasts until its time by the store's clock", async () => {
    const expiries = await store.command("KEYS", "*:expiries:admin_logins");
    const [login, time] = (await store.command("ZRANGE", expiries, "0", "-1", "WITHSCORES")).split("\n");
    const hoursLeft = (Number(time) - Date.now()) / 3_600_000;
    assert.ok(hoursLeft > 11.5 && hoursLeft <= 12, `${hoursLeft} hours`);
    await store.command("ZADD", expiries, String(Date.now() - 1), login);
    await assertAdminGets(303);
    assert.equal(await store.command("KEYS", "*:admin_logins"), "");
  });

  await t.test("a command revokes a grant at every replica", async (t) => {
    const portico = await commandsFor(await temporaryFolder(t), deployment.config, deployment.env);
    const grants = JSON.parse((await portico.run("grants", "--json")).stdout);
    assert.equal(grants.length, clients.length);
    for (const { id } of grants) assert.equal((await portico.run("grants", "--revoke", id)).status, 0);
    const headers = bearer((await clients[0].tokens()).access_token);
    for (const { url } of replicas) {
      await eventually(async () => assert.equal((await fetch(`${url}/mcps`, { headers })).status, 401));
    }
  });
});

// nginx retries a refused connection, so it hides a replica that stops listening at once. Other balancers do not.
test("a replica that is leaving serves new calls until the balancer has noticed", async (t) => {
  const settings = { drain_delay: "5m", upstreams: [{ name: "desk", ...controllable() }] };
  const [leaving, other] = (await startReplicas(t, () => settings)).replicas;
  leaving.signal("SIGTERM");
  await eventually(async () => assert.equal((await fetch(`${leaving.url}/readyz`)).status, 503));

  for (const [asker, answerer] of [
    [leaving, other],
    [other, leaving],
  ]) {
    const asked = await call(asker, "desk__ask", {});
    assert.equal(textOf(await call(answerer, "desk__ask", {}, answering(asked, "Ada"))), "Ada");
  }
  const response = await plain.post(`${leaving.url}/desk/tools/echo`, { text: "" }, bearer());
  assert.deepEqual([response.status, response.headers.get("connection")], [200, "close"]);
});

test("an upstream's token is shared, and one replica at a time refreshes it", async (t) => {
  const { replicas, store, config, env } = await startReplicas(t, async (certificate) => ({
    upstreams: [
      { name: "sdk", url: await startProtectedServer(t, certificate), oauth: {}, instance: "shared" },
    ],
  }));
  const portico = await commandsFor(await temporaryFolder(t), config, env);
  const login = await portico.login("sdk", (page) => signIn(page, "ada"));
  assert.equal(login.status, 0, login.stderr);

  async function tokenAt(replica, tool = "sdk__whoami") {
    const response = await call(replica, tool, {});
    return response.result?.structuredContent.jti ?? assert.fail(JSON.stringify(response));
  }
  for (const replica of replicas) await eventually(() => tokenAt(replica));

  // The issuer rotates refresh tokens, and ends the grant if one is used twice.
  for (let round = 0; round < 5; round++) {
    const spent = await tokenAt(replicas[round % replicas.length], "sdk__spend");
    const used = new Set(await Promise.all([...replicas, ...replicas].map((replica) => tokenAt(replica))));
    assert.equal(used.size, 1, "each replica got a token of its own");
    assert.ok(!used.has(spent));
  }

  await store.stop();
  for (const replica of replicas) {
    await replica.seesStore(0);
    await tokenAt(replica);
  }
});
