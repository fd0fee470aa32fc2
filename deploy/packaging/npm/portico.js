#!/usr/bin/env node
// Runs the binary from whichever platform package npm has installed beside this one.

const { spawn } = require("node:child_process");
const { isatty } = require("node:tty");

const isWindows = process.platform === "win32";
const args = process.argv.slice(2);

function die(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

function locate() {
  const { name, optionalDependencies } = require("./package.json");
  const platform = `${process.platform}-${process.arch}`;
  const holder = `${name}-${platform}`;
  if (!(holder in optionalDependencies)) die(`${name} has no binary for ${platform}; build one with cargo`);
  try {
    return require.resolve(`${holder}/portico${isWindows ? ".exe" : ""}`);
  } catch {
    die(`${holder} is missing; install ${name} again on this machine, with its optional dependencies`);
  }
}

function supervise(binary) {
  const child = spawn(binary, args, { stdio: "inherit" });
  // A terminal sends Ctrl-C to the gateway too, and a second signal would cut its drain short.
  const hearsCtrlC = isWindows || [0, 1, 2].some(isatty);
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.on(signal, () => (signal === "SIGINT" && hearsCtrlC) || child.kill(signal));
  }
  child.on("error", (error) => die(`cannot run ${binary}: ${error.message}`));
  child.on("exit", (code, signal) =>
    process.exit(code ?? 128 + require("node:os").constants.signals[signal]),
  );
}

const binary = locate();
// From Node 22.15 the gateway can take this process's place.
if (process.execve && !isWindows) process.execve(binary, [binary, ...args], process.env);
else supervise(binary);
