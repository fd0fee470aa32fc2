import { spawn } from "node:child_process";
import { defer } from "./lifetime.mjs";
import { transcribe } from "./transcript.mjs";

/**
 * Runs a server until the test ends, and returns the address that it announces on stderr: the first
 * group of `announcement`. It inherits no settings, so a developer's `PORT` or proxy cannot affect it.
 */
export async function startServer(t, label, command, announcement) {
  return (await runServer(t, label, command, announcement)).address;
}

/** Like `startServer`, but returns `{ address, signal(name), stop(signal) }`. `stop` gives the exit status or signal. */
export function runServer(t, label, { command, args, env }, announcement = /listening on (http\S+)/) {
  const child = spawn(command, args, {
    env: { PATH: process.env.PATH, ...env },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const ended = new Promise((resolve) => child.once("close", (code, signal) => resolve(code ?? signal)));
  function stop(signal) {
    child.kill(signal);
    return ended;
  }

  defer(t, async () => {
    // The gateway waits for parked calls after one signal, and stops at the second.
    const killTimer = setInterval(() => child.kill(), 250);
    const force = setTimeout(() => child.kill("SIGKILL"), 30_000);
    child.kill();
    await ended;
    clearInterval(killTimer);
    clearTimeout(force);
  });

  return new Promise((resolve, reject) => {
    child.once("error", reject);
    ended.then((status) => reject(new Error(`${label} ended (${status}) before it listened`)));
    transcribe(label, child.stderr).on("line", (line) => {
      const match = announcement.exec(line);
      if (match) resolve({ address: match[1], stop, signal: (name) => child.kill(name) });
    });
  });
}
