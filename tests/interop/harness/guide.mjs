// Follows a guide of the manual: its code blocks, in their order, as a reader would type them.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { temporaryFolder } from "./lifetime.mjs";
import { PASSWORD } from "./password.mjs";
import { npmFolder, python } from "./peers.mjs";
import { runServer } from "./server.mjs";

const docs = join(import.meta.dirname, "../../../docs");

/** These start the installed copy of a server, where the real programs would download it. */
const launchers = {
  uvx: `program=$1; shift; exec "${dirname(python)}/$program" "$@"`,
  npx: `package=$2; shift 2; exec "${process.execPath}" "${npmFolder}/node_modules/$package/dist/index.js" "$@"`,
};

/**
 * Opens a guide in an empty folder. Each key of `replacements` is replaced in its text. Each method takes the next block,
 * which has to begin with `start`, and `finish` checks that none is left. A prompt is answered with `PASSWORD`.
 */
export async function openGuide(t, page, replacements = {}, variables = {}) {
  let text = await readFile(join(docs, page), "utf8");
  for (const [from, to] of Object.entries(replacements)) {
    assert.ok(text.includes(from), `${page} does not have ${from}`);
    text = text.replaceAll(from, () => to);
  }
  const blocks = [...text.matchAll(/^```\w+\n(.*?)^```/gms)].map(([, block]) => block);
  function next(start) {
    assert.ok(blocks[0]?.startsWith(start), `the next block of ${page} is: ${blocks[0]}`);
    return blocks.shift();
  }

  const home = await temporaryFolder(t);
  const [bin, folder] = ["bin", "gateway"].map((name) => join(home, name));
  await Promise.all([bin, folder].map((path) => mkdir(path)));
  await symlink(process.env.PORTICO_BIN, join(bin, "portico"));
  for (const [name, script] of Object.entries(launchers)) {
    await writeFile(join(bin, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }
  const env = {
    HOME: home,
    ...variables,
    PATH: [bin, variables.PATH, "/usr/bin", "/bin"].filter(Boolean).join(":"),
  };

  async function shell(script) {
    const running = promisify(execFile)("bash", ["-euo", "pipefail", "-c", script], { cwd: folder, env });
    running.child.stdin.on("error", () => {}).end(`${PASSWORD}\n`);
    return (await running).stdout;
  }

  return {
    home,
    folder,
    shell,
    /** Returns the standard output. It fails if any command does. */
    run: (start) => shell(next(start)),
    save: (start, file) => writeFile(join(folder, file), next(start)),
    /** Passes over a block that cannot run here. */
    skip: (start, why) => t.diagnostic(`not run, since ${why}: ${next(start).trim()}`),
    /** Leaves the gateway running, and returns its `ready:` line. */
    async serve() {
      const args = ["-c", `cd "$0" && exec ${next("portico serve")}`, folder];
      return (await runServer(t, "portico", { command: "bash", args, env }, /(ready: .*)/)).address;
    },
    finish: () => assert.deepEqual(blocks, []),
  };
}
