// Runs Prometheus and promtool against a gateway.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { temporaryFolder } from "./lifetime.mjs";
import { prometheus, promtool } from "./peers.mjs";
import { startServer } from "./server.mjs";

/** Scrapes `gateway` until the test ends. Returns a function from PromQL to the values that it selects. */
export async function startPrometheus(t, gateway, token) {
  const folder = await temporaryFolder(t);
  const file = join(folder, "prometheus.yaml");
  const job = {
    job_name: "portico",
    scrape_interval: "1s",
    authorization: { credentials: token },
    static_configs: [{ targets: [new URL(gateway).host] }],
  };
  await writeFile(file, JSON.stringify({ scrape_configs: [job] }));
  const args = [
    `--config.file=${file}`,
    `--storage.tsdb.path=${join(folder, "data")}`,
    "--web.listen-address=127.0.0.1:0",
  ];
  const announcement = /msg="Listening on".* address=(\S+)/;
  const address = await startServer(t, "prometheus", { command: prometheus, args }, announcement);

  return async (query) => {
    const response = await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`);
    const body = await response.text();
    assert.equal(response.status, 200, body);
    return JSON.parse(body).data.result.map(({ value: [_time, value] }) => Number(value));
  };
}

export function assertPromtoolAccepts(scrape) {
  const { error, status, output } = spawnSync(promtool, ["check", "metrics"], { input: scrape });
  assert.ifError(error);
  assert.deepEqual({ status, complaints: output.join("") }, { status: 0, complaints: "" });
}
