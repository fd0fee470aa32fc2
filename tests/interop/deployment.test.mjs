// The gateway under the settings that deploy/ gives it, and the monitoring that deploy/ has for it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { parse } from "yaml";
import { sdks } from "./clients/index.mjs";
import { chart, deployFolder, examples } from "./harness/chart.mjs";
import { container, image } from "./harness/container.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { promtool, python } from "./harness/peers.mjs";
import { startPod } from "./harness/pod.mjs";
import { listen } from "./harness/ports.mjs";
import { startPrometheus } from "./harness/prometheus.mjs";
import { startServer } from "./harness/server.mjs";

const run = promisify(execFile);
const read = (path) => readFile(join(deployFolder, path), "utf8");
const token = "token-of-the-agent";
const bearer = (token) => ({ authorization: `Bearer ${token}` });
const demo = { name: "demo", command: "portico", args: ["demo-upstream"] };
const withUpstreams = (values, ...upstreams) => ({ ...values, config: { ...values.config, upstreams } });

async function assertEchoes(t, endpoint, name = "demo__echo") {
  const client = await sdks.typeScriptV2Modern.connect(t, endpoint);
  const { content } = await client.callTool({ name, arguments: { text: "hello" } });
  assert.equal(content[0].text, "hello");
}

/** The example for several replicas, with a relay. */
async function startReplica(t) {
  // As a store, this is one that is out of order.
  const bystander = createServer((_request, response) => response.end("ok"));
  const port = await listen(t, bystander);
  const values = withUpstreams(examples.replicas, { ...demo, relay_port: port });
  const secrets = (token) => ({
    portico: {
      "secret-key": "the-key-of-every-replica",
      "redis-url": `redis://127.0.0.1:${port}`,
      ".env": `CI_TOKEN=${token}`,
    },
  });
  const pod = await startPod(t, values, secrets(token));
  return { ...pod, rotate: (token) => pod.update(values, secrets(token)) };
}

test("the minimal image", async (t) => {
  await t.test("serves the demo over HTTP", async (t) => {
    const url = await startServer(
      t,
      "image",
      container({ args: ["serve", "--demo", "--listen=127.0.0.1:0"] }),
    );
    await assertEchoes(t, { url });
  });

  await t.test("serves a mounted config over stdio", async (t) => {
    const from = await temporaryFolder(t);
    await writeFile(join(from, "portico.yaml"), JSON.stringify({ upstreams: [demo] }));
    const mounts = [{ from, to: "/etc/portico", readOnly: true }];
    await assertEchoes(t, container({ args: ["serve", "--stdio"], mounts }));
  });

  await t.test("will not run its default command without authentication", async () => {
    const { command, args, env } = container({ args: [...image("minimal").cmd, "--demo"] });
    await assert.rejects(
      run(command, ["--unshare-net", ...args], { env, timeout: 30_000 }),
      /no authentication/,
    );
  });

  await t.test("runs as the full one does, but for the init", () => {
    assert.deepEqual(image("full"), { ...image("minimal"), entrypoint: ["tini", "--", "portico"] });
  });
});

test("a pod of the chart", async (t) => {
  const values = { ...withUpstreams(examples.single, demo), drainDelaySeconds: 4 };
  const secrets = { portico: { "auth-token": token } };
  const pod = await startPod(t, values, secrets);
  const endpoint = { url: pod.url("http", "/mcp"), headers: bearer(token) };

  await t.test("passes its probes, and serves only its token", async (t) => {
    assert.deepEqual([await pod.probe("startup"), await pod.probe("liveness")], [200, 200]);
    await assertEchoes(t, endpoint);
    assert.equal((await fetch(endpoint.url, { method: "POST" })).status, 401);
  });

  await t.test("logs JSON with the journal in it, and warns of nothing", async () => {
    const entries = () => pod.log.map((line) => JSON.parse(line));
    await eventually(() => assert.ok(entries().some((it) => it.tool === "echo" && it.ok)));
    assert.deepEqual(
      entries().filter((it) => /warn|error/i.test(it.level)),
      [],
    );
  });

  await t.test("follows its ConfigMap", async (t) => {
    await pod.update(withUpstreams(values, demo, { ...demo, name: "added" }), secrets);
    await eventually(() => assert.ok(pod.log.some((line) => line.includes("config_reloaded"))));
    await assertEchoes(t, endpoint, "added__echo");
  });

  await t.test("after SIGTERM is unready but serves, and then exits cleanly", async () => {
    await pod.terminate();
    await eventually(async () => assert.equal(await pod.probe("readiness"), 503));
    assert.equal((await fetch(pod.url("http", "/demo/tools"), endpoint)).status, 200);
    assert.equal(await pod.exited, 0);
  });
});

test("a pod of several serves under its prefix, and follows its Secret", async (t) => {
  const pod = await startReplica(t);
  await assertEchoes(t, { url: pod.url("http", "/tools/mcp"), headers: bearer(token) });
  await pod.rotate("the-next-token-of-the-agent");
  const status = async (token) =>
    (await fetch(pod.url("http", "/tools/mcps"), { headers: bearer(token) })).status;
  await eventually(async () => assert.equal(await status("the-next-token-of-the-agent"), 200));
  assert.equal(await status(token), 401);
});

test("the dashboard and the alerts", async (t) => {
  const pod = await startReplica(t);
  await assertEchoes(t, { url: pod.url("http", "/mcp"), headers: bearer(token) });
  assert.equal(await (await fetch(pod.url("http", "/demo/http/"), { headers: bearer(token) })).text(), "ok");
  const query = await startPrometheus(t, pod.url("metrics", "/"));
  await eventually(async () => assert.notDeepEqual(await query("rate(portico_calls_total[1m])"), []));

  const dashboard = JSON.parse(await read("monitoring/dashboard.json"));
  const panels = dashboard.panels.flatMap((panel) => panel.targets.map((it) => it.expr));
  const alerts = parse(await read("monitoring/alerts.yaml")).groups.flatMap((group) => group.rules);
  const choices = dashboard.templating.list.map((it) => it.query);

  await t.test("name only metrics and labels that a scrape has", async () => {
    const texts = [...panels, ...choices, ...alerts.map((it) => it.expr)];
    for (const text of texts.filter((it) => it !== "prometheus")) {
      const metrics = text.match(/\b(portico|process)_\w+|\bup\b/g);
      const grouped = [...text.matchAll(/by \(([^)]*)\)/g)].flatMap(([, list]) => list.split(", "));
      // These two come from Kubernetes' discovery.
      const labels = [...grouped, ...(text.match(/\w+(?=(=~?|!=)")/g) ?? [])].filter(
        (it) => !["namespace", "service"].includes(it),
      );
      // Only a gateway with `tls.acme` has the certificate's, which acme.test.mjs looks for.
      for (const metric of metrics.filter((it) => !it.startsWith("portico_certificate_"))) {
        const selector = `${metric}{${labels.map((it) => `${it}!=""`)}}`;
        assert.notDeepEqual(await query(selector), [], `${selector} is not there, for ${text}`);
      }
    }
  });

  await t.test("are queries that Prometheus can run", async () => {
    for (const text of panels)
      await query(text.replaceAll("$__rate_interval", "1m").replaceAll(/\$\w+/g, ".*"));
  });

  await t.test("pass promtool's unit tests, in which every alert fires", async () => {
    await run(promtool, ["test", "rules", join(deployFolder, "monitoring/alerts.test.yaml")]);
    const cases = parse(await read("monitoring/alerts.test.yaml")).tests.flatMap((it) => it.alert_rule_test);
    const fired = new Set(cases.filter((it) => it.exp_alerts).map((it) => it.alertname));
    assert.deepEqual(fired, new Set(alerts.map((it) => it.alert)));
  });
});

test("the Compose file's configs load, and its server answers", async (t) => {
  await run(promtool, ["check", "config", join(deployFolder, "compose/prometheus.yaml")]);
  const env = { PATH: join(python, ".."), PORTICO_STATE_DIR: await temporaryFolder(t) };
  const args = ["call", "time__get_current_time", '{"timezone": "UTC"}', "--config", "compose/config"];
  const { stdout } = await run(process.env.PORTICO_BIN, args, { env, cwd: deployFolder });
  assert.equal(JSON.parse(stdout).timezone, "UTC");
});

test("the chart and the changelog have the binary's version", async () => {
  const { version } = JSON.parse((await run(process.env.PORTICO_BIN, ["version", "--json"])).stdout);
  const metadata = parse(await readFile(join(chart, "Chart.yaml"), "utf8"));
  assert.deepEqual([metadata.version, metadata.appVersion], [version, version]);
  assert.ok((await read("../CHANGELOG.md")).includes(`\n## ${version} (`));
});
