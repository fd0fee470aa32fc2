// `/openapi.json` for real servers, before a real validator.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { startGateway } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything, filesystem, python, time } from "./harness/peers.mjs";

function validate(description) {
  const args = ["-m", "openapi_spec_validator", "--schema", "3.1", "-"];
  const { status, stdout, stderr } = spawnSync(python, args, { input: JSON.stringify(description) });
  return { isValid: status === 0, report: `${stdout}${stderr}` };
}

const references = (value) =>
  Object.entries(value ?? {}).flatMap(([key, member]) => {
    if (key === "$ref") return [member];
    return typeof member === "object" ? references(member) : [];
  });

test("the description of real servers' tools is valid OpenAPI 3.1", async (t) => {
  const token = "token-of-the-openapi-test";
  const upstreams = [
    { name: "everything", ...everything(), max_result_bytes: 10000 },
    { name: "files", ...filesystem(await temporaryFolder(t)), route: "/local/files" },
    { name: "time", ...time() },
    { name: "trees", command: python, args: [join(import.meta.dirname, "servers/trees.py")] },
  ];
  const url = await startGateway(t, { auth_token: token, upstreams });
  const get = async (path) =>
    (await fetch(new URL(path, url), { headers: { authorization: `Bearer ${token}` } })).json();
  const description = await get("/openapi.json");

  await t.test("the validator accepts it", () => {
    const { isValid, report } = validate(description);
    assert.ok(isValid, report);
  });

  await t.test("the validator would notice a fault", () => {
    const schemas = { ...description.components.schemas, time__convert_time: { type: "clock" } };
    const { isValid, report } = validate({
      ...description,
      components: { ...description.components, schemas },
    });
    assert.ok(!isValid && report.includes("clock"), report);
  });

  await t.test("every tool has an operation", async () => {
    for (const { route, tools } of (await get("/mcp-definitions")).mcps) {
      assert.ok(tools.length > 0, route);
      for (const { name } of tools) assert.ok(description.paths[`${route}/tools/${name}`].post, name);
    }
  });

  await t.test("every reference leads somewhere, those into a tool's own $defs too", () => {
    const all = references(description);
    assert.ok(all.includes("#/components/schemas/trees__count/$defs/Tree"), all.join());
    for (const reference of all) {
      const [, ...keys] = reference.split("/");
      assert.ok(
        keys.reduce((value, key) => value?.[key], description),
        reference,
      );
    }
  });
});
