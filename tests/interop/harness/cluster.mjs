// A Kubernetes API server with its etcd. It has no nodes, so it admits pods but never runs them.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { runTool } from "./chart.mjs";
import { eventually } from "./eventually.mjs";
import { temporaryFolder } from "./lifetime.mjs";
import { clusterTool } from "./peers.mjs";
import { stablePort } from "./ports.mjs";
import { startServer } from "./server.mjs";

async function startEtcd(t, folder) {
  const client = `http://127.0.0.1:${await stablePort()}`;
  const peer = `http://127.0.0.1:${await stablePort()}`;
  const args = [
    `--data-dir=${join(folder, "etcd")}`,
    ...[`--listen-client-urls=${client}`, `--advertise-client-urls=${client}`],
    ...[`--listen-peer-urls=${peer}`, `--initial-advertise-peer-urls=${peer}`],
    `--initial-cluster=default=${peer}`,
  ];
  await startServer(t, "etcd", { command: clusterTool("etcd"), args }, /(ready to serve client requests)/);
  return client;
}

/** Runs until the test ends. Its namespace `mcp` enforces the `restricted` Pod Security Standard. */
export async function startCluster(t) {
  const folder = await temporaryFolder(t);
  const [key, tokens, kubeconfig] = ["key.pem", "tokens.csv", "kubeconfig"].map((it) => join(folder, it));
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const token = randomUUID();
  await writeFile(key, privateKey.export({ type: "sec1", format: "pem" }));
  await writeFile(tokens, `${token},tester,1,system:masters\n`);

  const args = [
    `--etcd-servers=${await startEtcd(t, folder)}`,
    ...["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"],
    ...[`--secure-port=${await stablePort()}`, `--cert-dir=${folder}`, `--token-auth-file=${tokens}`],
    ...[`--service-account-key-file=${key}`, `--service-account-signing-key-file=${key}`],
    ...["--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.0.0.0/24"],
  ];
  const command = clusterTool("kube-apiserver");
  const address = await startServer(t, "kube-apiserver", { command, args }, /Serving securely on (\S+)/);
  const cluster = { server: `https://${address}`, "certificate-authority": join(folder, "apiserver.crt") };
  const settings = {
    "current-context": "test",
    clusters: [{ name: "test", cluster }],
    users: [{ name: "test", user: { token } }],
    contexts: [{ name: "test", context: { cluster: "test", user: "test", namespace: "mcp" } }],
  };
  await writeFile(kubeconfig, JSON.stringify(settings), { mode: 0o600 });

  const kubectl = (args, input) => runTool("kubectl", args, input, kubeconfig);
  const create = (items, ...flags) =>
    kubectl(["create", "--filename=-", "--output=name", ...flags], { apiVersion: "v1", kind: "List", items });
  await eventually(() => kubectl(["get", "--raw=/readyz"]));
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  await create([
    { apiVersion: "v1", kind: "Namespace", metadata: { name: "mcp", labels } },
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "default" } },
  ]);
  return {
    kubeconfig,
    kubectl,
    helm: (args, input) => runTool("helm", args, input, kubeconfig),
    dryRun: (items) => create(items, "--dry-run=server", "--validate=strict", "--warnings-as-errors"),
  };
}
