// Real programs as confined children, under root and under another user.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { sdks } from "./clients/index.mjs";
import { container } from "./harness/container.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { busybox, filesystem } from "./harness/peers.mjs";

const run = promisify(execFile);
const secret = "only the gateway may know this";
const isRoot = process.getuid() === 0;
const otherId = 23456;

/** For each user, the words that go before a command. */
const users = {
  root: isRoot ? [] : ["unshare", "--map-root-user"],
  "another user": isRoot ? ["setpriv", `--reuid=${otherId}`, `--regid=${otherId}`, "--clear-groups"] : [],
};

/** A home with a config and a `.env`, and the command that runs Portico there as `user`. */
async function home(t, user, upstreams, ...args) {
  const folder = await temporaryFolder(t);
  await writeFile(join(folder, "portico.yaml"), JSON.stringify({ upstreams: upstreams(folder) }));
  await writeFile(join(folder, ".env"), `NOTE=${secret}\n`);
  await mkdir(join(folder, "notes"));
  // Another user may have no way to the folder that the gateway was built in.
  await copyFile(process.env.PORTICO_BIN, join(folder, "portico"));
  if (isRoot && user !== "root") await run("chown", ["-R", `${otherId}:${otherId}`, folder]);
  const config = ["--config", join(folder, "portico.yaml")];
  const [command, ...rest] = [...users[user], join(folder, "portico"), ...args, ...config];
  const PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;
  return { folder, command, args: rest, env: { HOME: folder, PATH } };
}

/** What a shell command prints as an upstream's install step, which is confined as a child is. */
async function confined(t, user, script, wrapper = []) {
  const upstreams = () => [{ name: "up", command: "none", install: { commands: [script] } }];
  const { command, args, env } = await home(t, user, upstreams, "install", "up");
  const [first, ...rest] = [...wrapper, command, ...args];
  return (await run(first, rest, { env, cwd: "/" })).stdout;
}

for (const user of Object.keys(users)) {
  test(`server-filesystem above state_dir gets nothing from it, as ${user}`, async (t) => {
    const upstreams = (folder) => [{ name: "files", ...filesystem(folder) }];
    const { folder, ...endpoint } = await home(t, user, upstreams, "serve", "--stdio");
    const client = await sdks.typeScriptV2Modern.connect(t, endpoint);
    const call = (tool, values) => client.callTool({ name: `files__${tool}`, arguments: values });
    async function text(tool, values) {
      const result = await call(tool, values);
      assert.ok(!result.isError, JSON.stringify(result));
      return result.content[0].text;
    }
    const at = (name) => join(folder, name);
    const state = at(".local/state/portico");

    await text("write_file", { path: at("new.txt"), content: "hello" });
    await text("move_file", { source: at("new.txt"), destination: at(".local/state/moved.txt") });
    assert.equal(await text("read_text_file", { path: at(".local/state/moved.txt") }), "hello");
    const tree = await text("directory_tree", { path: folder });
    assert.match(tree, /moved\.txt/);

    const key = await readFile(join(state, "secret_key"), "utf8");
    assert.doesNotMatch(tree, /secret_key|calls\.jsonl/);
    for (const path of [join(state, "secret_key"), join(state, "calls.jsonl"), at(".env")]) {
      assert.ok((await call("read_text_file", { path })).isError, path);
      assert.ok((await call("write_file", { path, content: "mine" })).isError, path);
    }
    for (const source of [state, at(".local"), at(".env")]) {
      assert.ok((await call("move_file", { source, destination: at("notes/taken") })).isError, source);
    }
    assert.equal(await readFile(join(state, "secret_key"), "utf8"), key);
  });
}

test("Chromium runs with its own sandbox, as another user", async (t) => {
  const flags = [
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking",
    "--disable-component-update --disable-sync --user-data-dir=profile",
  ].join(" ");
  const page = "'data:text/html,<script>document.write(6 * 7)</script>'";
  const script = `${process.env.CHROMIUM_BIN} ${flags} --dump-dom ${page} 2>/dev/null`;
  assert.match(await confined(t, "another user", script), /<body>42/);
});

test("ssh accepts the system's settings, as another user", async (t) => {
  const settings = await temporaryFolder(t);
  await mkdir(join(settings, "ssh_config.d"));
  await writeFile(join(settings, "ssh_config"), "Include /etc/ssh/ssh_config.d/*.conf\n");
  await writeFile(join(settings, "ssh_config.d/port.conf"), "Port 2222\n");
  // ssh needs a name for its user.
  await writeFile(join(settings, "passwd"), `user:x:${isRoot ? otherId : 0}:0::/nowhere:/bin/sh\n`);
  await run("chmod", ["-R", "a+rX", settings]);
  const mounts = `mount --bind ${settings} /etc/ssh && mount --bind ${settings}/passwd /etc/passwd`;
  const wrapper = ["unshare", isRoot ? "-m" : "-rm", "sh", "-c", `${mounts} && exec "$@"`, "-"];
  // With -G, ssh prints its settings and connects to nothing.
  assert.match(await confined(t, "another user", "ssh -G localhost", wrapper), /^port 2222$/m);
});

test("the image hides its state and its .env with no privilege and no namespaces", async (t) => {
  const from = await temporaryFolder(t);
  const state = await temporaryFolder(t);
  const commands = [
    "cat /etc/portico/.env /var/lib/portico/secret_key /proc/1/environ || true",
    "mkdir up && cat /etc/portico/portico.yaml >up/copy && echo written",
  ];
  const upstreams = [{ name: "up", command: "none", install: { commands } }];
  await writeFile(join(from, "portico.yaml"), JSON.stringify({ upstreams }));
  await writeFile(join(from, ".env"), `NOTE=${secret}\n`);
  await writeFile(join(state, "secret_key"), secret);
  const { command, args, env } = container({
    args: ["install", "up"],
    env: { TOOLS_FOLDER: "/var/lib/portico/tools" },
    mounts: [
      { from, to: "/etc/portico", readOnly: true },
      { from: state, to: "/var/lib/portico" },
      ...["sh", "cat", "mkdir"].map((name) => ({ from: busybox, to: `/bin/${name}`, readOnly: true })),
      ...(await librariesOf(busybox)),
    ],
  });
  const { stdout } = await run(command, ["--unshare-user", "--disable-userns", ...args], { env });
  assert.equal(stdout.match(/Permission denied/g)?.length, 3, stdout);
  assert.match(stdout, /^written$/m);
});

async function librariesOf(program) {
  const { stdout } = await run("ldd", [program]);
  return stdout.match(/\/\S+/g).map((path) => ({ from: path, to: path, readOnly: true }));
}
