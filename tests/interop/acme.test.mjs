// `tls.acme` against Pebble: issue, restart, renewal, failure and replicas.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { get } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { connect } from "node:tls";
import { trustedCertificate } from "./harness/certificates.mjs";
import { commandsFor } from "./harness/commands.mjs";
import { eventually } from "./harness/eventually.mjs";
import { startForwarder } from "./harness/forwarder.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { pebble } from "./harness/pebble.mjs";
import { assertPromtoolAccepts } from "./harness/prometheus.mjs";
import { runServer } from "./harness/server.mjs";
import { valkey } from "./harness/valkey.mjs";

const NAME = "mcp.portico.test";
const TOKEN = "token-0123456789abcdefghij";
const FAILING = "portico_certificate_renewal_failing";
const EXPIRY = "portico_certificate_expiry_timestamp_seconds";
/** The lifetime, in seconds, of a certificate that is to be renewed within a test. */
const SHORT = 15;

/** An authority that is not yet running, and `front`, which stands for port 443 of the name. */
async function site(t) {
  const certificate = await trustedCertificate(t);
  const front = await startForwarder(t);
  return { certificate, front, authority: await pebble(t, certificate, front.port) };
}

/** A gateway that is not yet running, with a state folder of its own. */
async function gatewayOf(t, { certificate, authority }, variables = {}) {
  const folder = await temporaryFolder(t);
  const config = {
    public_url: `https://${NAME}`,
    auth_token: TOKEN,
    drain_delay: "0s",
    tls: { acme: { email: "ops@example.com", directory: authority.directory } },
    upstreams: [{ name: "demo", command: process.env.PORTICO_BIN, args: ["demo-upstream"] }],
  };
  const { env, run } = await commandsFor(folder, config, { SSL_CERT_FILE: certificate.caFile, ...variables });
  const command = { command: process.env.PORTICO_BIN, args: ["serve", "--listen", "127.0.0.1:0"], env };
  let running;

  return {
    run,
    database: join(folder, "state/state.db"),
    async start() {
      running = await runServer(t, "portico", command);
      this.port = Number(new URL(running.address).port);
      return this.port;
    },
    stop: () => running.stop("SIGTERM"),
    /** Scrapes it. With `ca`, its certificate must be valid, for the name, and from that root. */
    async scrape(ca) {
      const target = { host: "127.0.0.1", port: this.port, servername: NAME, path: "/metrics", agent: false };
      const headers = { authorization: `Bearer ${TOKEN}`, host: NAME };
      const [response] = await once(get({ ...target, headers, ca, rejectUnauthorized: !!ca }), "response");
      assert.equal(response.statusCode, 200);
      const served = response.socket.getPeerCertificate();
      const body = await text(response);
      const metric = (name) => Number(new RegExp(`^${name} (.+)$`, "m").exec(body)[1]);
      return { served, body, metric };
    },
    /** Waits until it serves a valid certificate from the authority, other than `earlier`. */
    async certificate(earlier) {
      const root = await authority.root();
      return eventually(async () => {
        const { served, metric } = await this.scrape(root);
        assert.notEqual(served.serialNumber, earlier?.serialNumber);
        assert.deepEqual([metric(FAILING), metric(EXPIRY)], [0, Date.parse(served.valid_to) / 1000]);
        return served;
      });
    },
    /** Waits until this many orders have failed, and returns what the journal says of each. */
    failures: (count) =>
      eventually(async () => {
        const lines = (await run("logs", "--events", "--json")).stdout.split("\n").map(JSON.parse);
        const failures = lines.filter(({ event }) => event === "certificate_failed");
        assert.ok(failures.length >= count);
        return failures;
      }),
    async doctor() {
      const { status, stdout } = await run("doctor", "--json");
      const { certificate, failures, warnings } = JSON.parse(stdout);
      const of = (findings) => findings.find(({ check }) => check === "certificate")?.message;
      return { status, certificate, failure: of(failures), warning: of(warnings) };
    },
  };
}

test("a certificate is issued, kept encrypted, and used again after a restart", async (t) => {
  const { front, authority, ...rest } = await site(t);
  const gateway = await gatewayOf(t, { authority, ...rest });
  assert.match((await gateway.doctor()).warning, /has no certificate yet; `portico serve` orders one/);

  await authority.start();
  front.forwardTo(await gateway.start());
  const issued = await gateway.certificate();
  assert.equal(issued.subjectaltname, `DNS:${NAME}`);
  const { body } = await gateway.scrape();
  assertPromtoolAccepts(body);
  const alerts = await readFile(new URL("../../deploy/monitoring/alerts.yaml", import.meta.url), "utf8");
  for (const name of alerts.match(/portico_certificate_\w+/g)) assert.ok(body.includes(`\n${name} `), name);
  assert.match((await gateway.doctor()).certificate, /has a certificate until 20.*renewed from 20/);

  const challenge = { host: "127.0.0.1", port: gateway.port, servername: NAME, rejectUnauthorized: false };
  await assert.rejects(once(connect({ ...challenge, ALPNProtocols: ["acme-tls/1"] }), "secureConnect"));

  assert.equal(await gateway.stop(), 0);
  assert.doesNotMatch(await readFile(gateway.database, "latin1"), /PRIVATE KEY|BEGIN CERTIFICATE|key_pkcs8/);
  await gateway.start();
  assert.equal((await gateway.scrape(await authority.root())).served.serialNumber, issued.serialNumber);
  assert.deepEqual(await authority.requests(), { accounts: 1, orders: 1 });
});

test("it is renewed with a new key, and a renewal that fails keeps it in service until one works", async (t) => {
  const { front, authority, ...rest } = await site(t);
  const gateway = await gatewayOf(t, { authority, ...rest });
  await authority.start(SHORT);
  front.forwardTo(await gateway.start());
  const first = await gateway.certificate();
  const second = await gateway.certificate(first);
  assert.notDeepEqual(second.pubkey, first.pubkey);
  assert.equal((await authority.requests()).accounts, 1);

  await authority.stop();
  const [failure] = await gateway.failures(1);
  assert.match(failure.detail, /cannot reach 127.0.0.1: .*; trying again in 5s/);
  await eventually(async () => {
    const { served, metric } = await gateway.scrape();
    assert.deepEqual([served.serialNumber, metric(FAILING)], [second.serialNumber, 1]);
  });

  // It has forgotten the gateway's account by now.
  await authority.start();
  await gateway.certificate(second);
  assert.match((await gateway.doctor()).certificate, /has a certificate until/);
});

test("while the name leads elsewhere, a placeholder is served, orders slow down, and the cause is told", async (t) => {
  const { front, authority, ...rest } = await site(t);
  const gateway = await gatewayOf(t, { authority, ...rest });
  await authority.start();
  front.forwardTo(Number(new URL(authority.directory).port));
  await gateway.start();

  const { status, failure } = await eventually(async () => {
    const report = await gateway.doctor();
    assert.match(report.failure, /2 orders failed/);
    return report;
  });
  assert.equal(status, 1);
  assert.match(
    failure,
    /has no certificate yet.*port 443 of this name must lead to the gateway's own TLS: \w+/,
  );
  assert.deepEqual(await authority.requests(), { accounts: 1, orders: 2 });
  const { served, metric } = await gateway.scrape();
  assert.deepEqual(
    [served.subject.CN, metric(FAILING), metric(EXPIRY)],
    ["Portico has no certificate yet", 1, 0],
  );
});

test("replicas place one order, any of them answers its challenge, and they serve it without their store", async (t) => {
  const { front, authority, certificate } = await site(t);
  const store = await valkey(t, certificate);
  await Promise.all([store.start(), authority.start()]);
  const shared = { PORTICO_REDIS_URL: store.url, PORTICO_SECRET_KEY: randomUUID() };
  const replica = (variables) => gatewayOf(t, { authority, certificate }, { ...shared, ...variables });
  const replicas = [await replica(), await replica(), await replica()];

  // The authority reaches only this one. It has no order of its own, since it asks an authority that is not there.
  const absent = { directory: `${authority.directory}/absent` };
  const bystander = await gatewayOf(t, { authority: absent, certificate }, shared);
  front.forwardTo(await bystander.start());
  await bystander.failures(1);

  await Promise.all(replicas.map((it) => it.start()));
  const served = await Promise.all(replicas.map((it) => it.certificate()));
  assert.equal(new Set(served.map((it) => it.serialNumber)).size, 1);

  await store.stop();
  assert.equal((await replicas[0].certificate()).serialNumber, served[0].serialNumber);
  assert.deepEqual(await authority.requests(), { accounts: 1, orders: 1 });
});
