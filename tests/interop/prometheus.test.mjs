// A real Prometheus reads the gateway's metrics after calls that ended in different ways.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { eventually } from "./harness/eventually.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { everything } from "./harness/peers.mjs";
import { assertPromtoolAccepts, startPrometheus } from "./harness/prometheus.mjs";

const tokens = { agent: "token-of-the-agent", scraper: "token-of-the-scraper" };
const bearer = (token) => ({ authorization: `Bearer ${token}` });

const config = {
  upstreams: [
    // Enough for three calls, and no more within the test.
    { name: "everything", ...everything(), rate_limit: { rps: 0.001, burst: 3 } },
    { name: "broken", command: "false" },
  ],
  clients: [
    { name: "agent", token: tokens.agent, allow: ["everything"] },
    { name: "scraper", token: tokens.scraper, allow: [], metrics: true },
  ],
};

async function makeTraffic(t, url) {
  const client = await sdks.typeScriptV1.connect(t, { url, headers: bearer(tokens.agent) });
  const echo = (message) => client.callTool({ name: "everything__echo", arguments: { message } });
  await echo("one");
  await echo("two");
  assert.equal((await echo(undefined)).isError, true);
  await assert.rejects(echo("too many"), /rate limit/);
  await assert.rejects(client.callTool({ name: 'no "such"\ntool' }), { code: -32602 });

  const metrics = new URL("/metrics", url);
  assert.equal((await fetch(metrics, { headers: bearer("wrong") })).status, 401);
  assert.equal((await fetch(metrics, { headers: bearer(tokens.agent) })).status, 403);
}

test("Prometheus, scraping with a bearer token", async (t) => {
  const url = await startGateway(t, config);
  await makeTraffic(t, url);
  const query = await startPrometheus(t, url, tokens.scraper);
  await eventually(async () => assert.deepEqual(await query('up{job="portico"}'), [1]));
  const assertValue = async (promql, value) => assert.deepEqual(await query(promql), [value], promql);

  await t.test("counts calls by tool and outcome", async () => {
    const echo = 'upstream="everything", method="tools/call", tool="echo"';
    await assertValue(`portico_calls_total{${echo}, outcome="ok"}`, 2);
    await assertValue(`portico_calls_total{${echo}, outcome="tool_error"}`, 1);
    await assertValue(`portico_calls_total{${echo}, outcome="refused"}`, 1);
    await assertValue('portico_calls_total{upstream="(unrouted)", outcome="invalid"}', 1);
    await assertValue("sum(portico_calls_total)", 5);
    await assertValue("portico_calls_in_flight", 0);
  });

  for (const reason of ["rate_limit", "unauthenticated", "forbidden"]) {
    await t.test(`counts a refusal as ${reason}`, async () => {
      await assertValue(`portico_refusals_total{reason="${reason}"}`, 1);
    });
  }

  await t.test("takes a quantile from the histogram of durations", async () => {
    const series = (part, labels = "") =>
      `portico_call_duration_seconds_${part}{upstream="everything", method="tools/call", ${labels}}`;
    await assertValue(series("count"), 4);
    await assertValue(series("bucket", 'le="+Inf"'), 4);
    await assertValue(`histogram_quantile(0.5, ${series("bucket")}) > bool 0`, 1);
  });

  await t.test("times a tool's calls, without those that were turned away", async () => {
    await assertValue('portico_tool_duration_seconds_count{upstream="everything", tool="echo"}', 3);
    await assertValue("count(portico_tool_duration_seconds_sum)", 1);
  });

  await t.test("tells a working upstream from a broken one", async () => {
    await assertValue('portico_upstream_up{upstream="everything"}', 1);
    await assertValue('portico_upstream_up{upstream="broken"}', 0);
  });

  await t.test("has the metrics of the gateway's process", async () => {
    await assertValue("process_resident_memory_bytes > bool 0", 1);
    await assertValue("process_open_fds > bool 0", 1);
    await assertValue("count(process_cpu_seconds_total)", 1);
  });
});

test("the manual's query finds the slow tool", async (t) => {
  const manual = await readFile(new URL("../../docs/observability.md", import.meta.url), "utf8");
  const [, slowest] = /```promql\n([^`]+)```/.exec(manual);
  const url = await startGateway(t, { upstreams: [{ name: "everything", ...everything() }] });
  const client = await sdks.typeScriptV1.connect(t, { url });
  const query = await startPrometheus(t, url, "unused");
  const slow = "trigger-long-running-operation";
  const meanOf = (tool) => query(`(${slowest}) and on (tool) portico_calls_total{tool="${tool}"}`);

  // A rate needs calls between two scrapes.
  await eventually(async () => {
    await client.callTool({ name: `everything__${slow}`, arguments: { duration: 0.5, steps: 1 } });
    await client.callTool({ name: "everything__echo", arguments: { message: "quick" } });
    const [[ofSlow], [ofQuick]] = [await meanOf(slow), await meanOf("echo")];
    assert.ok(ofSlow >= 0.5 && ofSlow > ofQuick, `${ofSlow} and ${ofQuick}`);
  });
});

test("promtool has no complaint about a scrape after successes, errors and refusals", async (t) => {
  const url = await startGateway(t, config);
  await makeTraffic(t, url);
  const response = await fetch(new URL("/metrics", url), { headers: bearer(tokens.scraper) });
  const scrape = await response.text();
  // promtool would also pass an empty one.
  assert.match(scrape, /^portico_calls_total\{.*outcome="refused"/m);
  assertPromtoolAccepts(scrape);
});
