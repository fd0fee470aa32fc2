import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { userInfo } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { eventually } from "./eventually.mjs";
import { defer, temporaryFolder } from "./lifetime.mjs";
import { forgeTools } from "./peers.mjs";
import { stablePort } from "./ports.mjs";
import { transcribe } from "./transcript.mjs";

/** `PATH` with the installed `gitea`, `git` and `git-lfs` first. */
export const forgePath = forgeTools + delimiter + process.env.PATH;

/** On loopback alone, with everything turned off that would contact another host. */
const settings = (port, rootUrl) => `
RUN_USER = ${userInfo().username}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = ${port}
ROOT_URL = ${rootUrl}
LFS_START_SERVER = true
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[mirror]
ENABLED = false
[repository]
DISABLE_MIGRATIONS = true
[log]
LEVEL = warn
`;

/**
 * Runs Gitea until the test ends, with one user, `bot`. `rootUrl` is the address that it writes in its links.
 * Returns its port, and the `Authorization` header of that user.
 */
export async function startGitea(t, rootUrl) {
  const folder = await temporaryFolder(t);
  const port = await stablePort();
  const config = join(folder, "app.ini");
  await writeFile(config, settings(port, rootUrl ?? `http://127.0.0.1:${port}/`));
  const gitea = join(forgeTools, "gitea");
  const options = { cwd: folder, env: { PATH: forgePath, HOME: folder, GITEA_WORK_DIR: folder } };
  const run = (...args) => promisify(execFile)(gitea, ["--config", config, ...args], options);

  const password = "the-password-of-the-forge";
  await run("migrate");
  const user = ["--username", "bot", "--password", password, "--email", "bot@example.com"];
  await run("admin", "user", "create", ...user, "--must-change-password=false");

  const child = spawn(gitea, ["--config", config, "web"], {
    ...options,
    stdio: ["ignore", "pipe", "inherit"],
  });
  const ended = once(child, "close");
  transcribe("gitea", child.stdout);
  defer(t, () => child.kill("SIGKILL") && ended);
  await eventually(() => fetch(`http://127.0.0.1:${port}/api/healthz`));
  return { port, authorization: `Basic ${btoa(`bot:${password}`)}` };
}
