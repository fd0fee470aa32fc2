// The Helm chart: what it refuses, what it renders, and what a real API server says to that.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { HTTPRoute } from "@kubernetes-models/gateway-api/gateway.networking.k8s.io/v1/HTTPRoute";
import { ServiceMonitor } from "@kubernetes-models/prometheus-operator/monitoring.coreos.com/v1/ServiceMonitor";
import { parse } from "yaml";
import { chart, deployFolder, examples, find, least, render, runTool } from "./harness/chart.mjs";
import { startCluster } from "./harness/cluster.mjs";

const named = { name: "portico" };
const stored = { ...least, secrets: { authToken: named, secretKey: named, redisUrl: named } };
const variable = (name) => `$\{${name}}`;

/** What the examples leave out. */
const rest = {
  ...stored,
  image: { repository: "portico", digest: `sha256:${"0".repeat(64)}` },
  replicaCount: 2,
  bindAddress: "::",
  config: { public_url: "https://example.com:8443/a/b/mcp/", tls: { cert_file: "c", key_file: "k" } },
  ingress: { enabled: true },
  service: { type: "LoadBalancer", annotations: { note: "1" } },
  metrics: { enabled: true, serviceMonitor: { enabled: true, labels: { release: "stack" } } },
  networkPolicy: { enabled: true },
  podDisruptionBudget: { maxUnavailable: "50%" },
  env: [{ name: "TZ", value: "UTC" }],
  envFrom: [{ secretRef: named }],
  imagePullSecrets: [named],
  podAnnotations: { note: "true" },
  podLabels: { team: "7" },
  nodeSelector: { "kubernetes.io/os": "linux" },
  tolerations: [{ operator: "Exists" }],
  topologySpreadConstraints: [
    { topologyKey: "zone", labelSelector: {}, maxSkew: 1, whenUnsatisfiable: "ScheduleAnyway" },
  ],
  extraVolumes: [{ name: "tls", secret: { secretName: "tls" } }],
  extraVolumeMounts: [{ name: "tls", mountPath: "/tls" }],
  extraContainers: [
    {
      name: "server",
      image: "server",
      securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } },
    },
  ],
};
const releases = { least, ...examples, rest };

/** The API server lacks these kinds' definitions, so models made from their OpenAPI schemas stand in. */
const models = { HTTPRoute, ServiceMonitor };

/** A model lets unknown fields pass, but they show as the ones that it never looks at. */
function validateStrictly({ kind, metadata, spec }) {
  const unread = new Set();
  function watched(value, path) {
    if (typeof value !== "object") return value;
    const copy = Array.isArray(value) ? [] : {};
    for (const [key, member] of Object.entries(value)) {
      copy[key] = watched(member, `${path}.${key}`);
      unread.add(`${path}.${key}`);
    }
    return new Proxy(copy, {
      get(target, key) {
        unread.delete(`${path}.${String(key)}`);
        return target[key];
      },
    });
  }
  const model = new models[kind]({ metadata });
  model.spec = watched(spec, "spec");
  model.validate();
  assert.deepEqual([...unread], [], `unknown fields in ${kind}`);
}

test("the chart refuses", async (t) => {
  const configured = (config) => ({ ...least, config });
  const upstream = (keys) => configured({ upstreams: [{ ...named, ...keys }] });
  const anonymous = { image: least.image };
  for (const [what, values, message] of [
    ["no image", { secrets: least.secrets }, /set image.repository/],
    ["a tag in the repository", { ...least, image: { repository: "portico:full" } }, /move it to image.tag/],
    ["no authentication", anonymous, /no authentication/],
    ["a policy with no credential", { ...anonymous, config: { clients: [named] } }, /no authentication/],
    ["a quoted false", { ...anonymous, config: { allow_unauthenticated: "false" } }, /want boolean/],
    ["several replicas and no store", { ...least, replicaCount: 2 }, /need a store/],
    [
      "autoscaling and no store",
      { ...least, autoscaling: { enabled: true, minReplicas: 1 } },
      /need a store/,
    ],
    ["a store and no key", configured({ redis_url: "redis://valkey" }), /common key/],
    ["a volume for several", { ...stored, replicaCount: 2, persistence: { enabled: true } }, /one replica/],
    ["sign-ins with nowhere to stay", configured({ login: { users: [named] } }), /would be lost/],
    ["upstream tokens likewise", upstream({ oauth: {} }), /would be lost/],
    ["a key that is its own", configured({ listen_addr: "0.0.0.0:80" }), /listen_addr is the chart's/],
    [
      "a token in the clear",
      configured({ clients: [{ token: "x" }] }),
      /clients\[0\].token would be readable/,
    ],
    ["a password in the clear", configured({ admin: { password: "x" } }), /admin.password would be readable/],
    ["a token as a default", configured({ auth_token: variable("T:-x") }), /auth_token would be readable/],
    [
      "a password beside a variable",
      { ...stored, config: { redis_url: `redis://:x@${variable("HOST")}` } },
      /redis_url would be readable/,
    ],
    ["a password in an upstream's URL", upstream({ url: "https://me:x@host" }), /url would be readable/],
    ["an off that Helm has made false", configured({ sessions: false }), /sessions.*want string/],
    ["an argument that Helm has made a number", upstream({ args: [1.1] }), /args.*want string/],
    ["a variable likewise", upstream({ env: { MODE: 8 } }), /MODE.*want .*string/],
    ["a route with no URL", { ...least, ingress: { enabled: true } }, /config.public_url/],
    ["a route with no Gateway", { ...examples.single, httpRoute: { enabled: true } }, /parentRefs/],
    ["a monitor of nothing", { ...least, metrics: { serviceMonitor: { enabled: true } } }, /needs metrics/],
    ["a misspelt value", { ...least, replicas: 2 }, /'replicas' not allowed/],
  ]) {
    await t.test(what, () => assert.rejects(render(values), message));
  }
});

test("each kind of authentication is enough", async () => {
  for (const config of [
    { auth_token: variable("TOKEN") },
    { clients: [{ ...named, token_sha256: "0".repeat(64) }] },
    { oauth: { issuer: "https://id.example.com" } },
    { login: { users: [named] } },
    { allow_unauthenticated: true },
  ]) {
    assert.ok(
      find(await render({ image: least.image, persistence: { enabled: true }, config }), "Deployment"),
    );
  }
});

test("what only resembles a refusal renders", async () => {
  const urls = [
    `https://me:${variable("PASSWORD")}@host:8443`,
    `https://${variable("env:USER_INFO")}@host`,
    "https://host:8443/@scope/a:b@c",
  ];
  const upstreams = [...urls.map((url) => ({ url })), { enabled: false, oauth: {} }];
  const image = { repository: "registry.example.com:5000/portico" };
  const { data } = find(await render({ ...least, image, config: { upstreams } }), "ConfigMap");
  assert.deepEqual(parse(data["portico.yaml"]).upstreams, upstreams);
});

test("a monitor's labels win over the chart's", async () => {
  const labels = { "app.kubernetes.io/instance": "stack" };
  const metrics = { enabled: true, serviceMonitor: { enabled: true, labels } };
  const args = ["template", "gw", chart, "--values=-", "--show-only=templates/metrics.yaml"];
  // Unlike `render`, this throws on a repeated key.
  const { metadata } = parse((await runTool("helm", args, { ...least, metrics })).split("---").at(-1));
  assert.equal(metadata.labels["app.kubernetes.io/instance"], "stack");
  assert.equal(metadata.labels["app.kubernetes.io/name"], "portico");
});

test("a route's timeouts can be changed or left out", async () => {
  for (const timeouts of [{ request: "1h" }, null]) {
    const values = { ...examples.replicas, httpRoute: { ...examples.replicas.httpRoute, timeouts } };
    const [rule] = find(await render(values), "HTTPRoute").spec.rules;
    assert.deepEqual(rule.timeouts, timeouts ?? undefined);
  }
});

test("a lock file arrives beside the config, byte for byte", async () => {
  const lock = `${JSON.stringify({ version: 1, text: "{{ .Values }} <é> \\ \t" }, null, 2)}\n`;
  assert.equal(find(await render({ ...least, lock }), "ConfigMap").data["portico.lock"], lock);
  assert.deepEqual(Object.keys(find(await render(least), "ConfigMap").data), ["portico.yaml"]);
});

test("routes have no deadline or body limit, and under a prefix take OAuth's metadata too", async () => {
  const [rule] = find(await render(examples.replicas), "HTTPRoute").spec.rules;
  const paths = (prefix) =>
    ["", "/.well-known/oauth-protected-resource", "/.well-known/oauth-authorization-server"].map(
      (it) => it + prefix,
    );
  assert.deepEqual(rule.timeouts, { request: "0s" });
  assert.deepEqual(
    rule.matches.map((it) => it.path.value),
    paths("/tools"),
  );

  const { metadata, spec } = find(await render(rest), "Ingress");
  assert.equal(metadata.annotations["nginx.ingress.kubernetes.io/proxy-body-size"], "0");
  assert.equal(metadata.annotations["nginx.ingress.kubernetes.io/proxy-request-buffering"], "off");
  assert.equal(spec.rules[0].host, "example.com");
  assert.deepEqual(
    spec.rules[0].http.paths.map((it) => it.path),
    paths("/a/b"),
  );
});

test("the open metrics port is on no public Service, and no policy admits everyone", async () => {
  const objects = await render(rest);
  assert.deepEqual(find(objects, "Service").spec.ports, [{ name: "https", port: 80, targetPort: "http" }]);
  assert.equal(parse(find(objects, "ConfigMap").data["portico.yaml"]).metrics.listen_addr, "[::]:9464");
  const sources = find(objects, "NetworkPolicy").spec.ingress.map((it) => it.from);
  assert.deepEqual(sources, [[{ podSelector: {} }], [{ podSelector: {} }]]);
});

test("pods are replaced for a key that needs a restart, and for no other", async () => {
  const pod = async (values) => find(await render({ ...stored, ...values }), "Deployment").spec.template;
  const before = await pod({});
  assert.equal(before.spec.enableServiceLinks, false);
  assert.deepEqual(await pod({ config: { upstreams: [named], page_size: 5 } }), before);
  const source = await readFile(join(deployFolder, "../config/src/settings/gateway.rs"), "utf8");
  const fixed = source
    .split("///")
    .filter((row) => row.includes("reload: restart_gateway"))
    .map((row) => /^ +(\w+):/m.exec(row)[1]);
  assert.ok(fixed.includes("log_level"));
  for (const key of fixed.filter(
    (it) => !["transport", "listen_addr", "metrics", "state_dir", "drain_delay"].includes(it),
  )) {
    assert.notDeepEqual(await pod({ config: { [key]: variable("NEW") } }), before, key);
  }
  assert.notDeepEqual(await pod({ bindAddress: "::" }), before);
  assert.equal((await pod({ drainDelaySeconds: 60 })).spec.terminationGracePeriodSeconds, 95);
});

test("a real API server", async (t) => {
  const { dryRun, helm, kubectl } = await startCluster(t);
  const podOf = (objects) => {
    const { metadata, spec } = find(objects, "Deployment").spec.template;
    return { apiVersion: "v1", kind: "Pod", metadata: { ...metadata, name: "pod" }, spec };
  };

  for (const [name, values] of Object.entries(releases)) {
    await t.test(`passes "${name}" in a strict dry run, and admits its pod as restricted`, async () => {
      await runTool("helm", ["lint", "--strict", chart, "--values=-"], values);
      const objects = await render(values);
      const builtIn = [...objects.filter((it) => !models[it.kind]), podOf(objects)];
      assert.equal((await dryRun(builtIn)).trim().split("\n").length, builtIn.length);
      objects.filter((it) => models[it.kind]).forEach(validateStrictly);
    });
  }

  await t.test("would not pass an unknown field or a looser pod", async () => {
    const misspelt = await render({ ...least, tolerations: [{ operater: "Exists" }] });
    await assert.rejects(dryRun(misspelt), /unknown field/);
    const loose = await render({ ...least, securityContext: { allowPrivilegeEscalation: true } });
    await assert.rejects(dryRun([podOf(loose)]), /violates PodSecurity/);
    const route = async (parent) =>
      find(
        await render({ ...examples.replicas, httpRoute: { enabled: true, parentRefs: [parent] } }),
        "HTTPRoute",
      );
    await assert.rejects(route({ ...named, section: "https" }).then(validateStrictly), /unknown fields/);
    await assert.rejects(route({ ...named, port: "443" }).then(validateStrictly), /port must be integer/);
  });

  await t.test(
    "takes an install, upgrades between the shapes and an uninstall, which keeps the volume",
    async () => {
      for (const values of [least, examples.single, { ...stored, replicaCount: 3 }]) {
        await helm(["upgrade", "--install", "gw", chart, "--values=-"], values);
      }
      await helm(["uninstall", "gw"]);
      const left = await kubectl(["get", "deployments,persistentvolumeclaims", "--output=name"]);
      assert.equal(left, "persistentvolumeclaim/gw-portico\n");
    },
  );
});
