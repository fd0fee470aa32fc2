// Runs the official conformance suite and reads its reports.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { parse } from "yaml";
import { startGateway } from "./gateway.mjs";
import { temporaryFolder } from "./lifetime.mjs";
import { fixture, packageFile } from "./peers.mjs";
import { startServer } from "./server.mjs";

/** Scenarios that the suite runs without scoring, and that pass with this fixture. The rest need tasks or resumable replies. */
export const unscoredScenarios = {
  "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12"],
  "2026-07-28": ["json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation"],
};

/** Starts the fixture behind a gateway that keeps its names, which the scenarios need. Returns both URLs. */
export async function startFixtureBehindGateway(t, settings) {
  const direct = await startServer(t, "fixture", fixture("http"));
  const upstream = {
    name: "fixture",
    url: direct,
    prefix: "",
    client_capabilities: ["elicitation", "sampling", "roots"],
    ...settings,
  };
  return { direct, gateway: await startGateway(t, { upstreams: [upstream] }) };
}

/** The names of the scenarios that count towards a server's or a client's conformance to `revision`. */
export async function scoredScenarios(revision, side = "server") {
  return parse(await readFile(packageFile(`conformance/requirements/${revision}.yaml`), "utf8"))[side];
}

/**
 * Runs every scenario of `revision`, scored or not, or else `only` that one.
 * Returns the exit status, and the checks by scenario.
 */
export async function runSuite(t, url, revision, only) {
  const folder = await temporaryFolder(t);
  const program = packageFile("conformance/dist/index.js");
  const selection = only
    ? ["--scenario", only, "--spec-version", revision, "--force"]
    : ["--requirements", revision];
  const args = [program, "server", "--url", url, "--output-dir", folder, ...selection];
  const status = await new Promise((resolve) => {
    execFile(process.execPath, args, (error, _stdout, stderr) => {
      if (stderr) t.diagnostic(stderr);
      resolve(error ? (error.code ?? error.signal) : 0);
    });
  });

  const checks = new Map();
  for (const report of await readdir(folder)) {
    const [, scenario] = /^server-(.+)-\d{4}-\d\d-\d\dT/.exec(report);
    checks.set(scenario, JSON.parse(await readFile(join(folder, report, "checks.json"), "utf8")));
  }
  return { status, checks };
}

/** Runs one client scenario against clients/portico.mjs, and returns its checks. */
export async function runClientScenario(t, scenario, revision) {
  const folder = await temporaryFolder(t);
  const args = [
    ...["--import", join(import.meta.dirname, "../servers/confined.mjs")],
    ...[packageFile("conformance/dist/index.js"), "client", "--output-dir", folder],
    ...["--scenario", scenario, "--spec-version", revision, "--force"],
    // The suite splits its command at spaces, so that holds no path.
    ...["--command", "node portico.mjs"],
  ];
  await promisify(execFile)(process.execPath, args, { cwd: join(import.meta.dirname, "../clients") });
  const report = (await readdir(folder, { recursive: true })).find((path) => path.endsWith("checks.json"));
  return JSON.parse(await readFile(join(folder, report), "utf8"));
}

/** Stricter than the suite, which lets a scenario pass with warnings, or with nothing checked. */
export function assertPassed(checks = []) {
  const complaints = checks
    .filter(({ status }) => status === "FAILURE" || status === "WARNING")
    .map(({ status, id, errorMessage, description }) => `${status} ${id}: ${errorMessage ?? description}`);
  assert.deepEqual(complaints, []);
  assert.ok(
    checks.some(({ status }) => status === "SUCCESS"),
    "the scenario checked nothing",
  );
}
