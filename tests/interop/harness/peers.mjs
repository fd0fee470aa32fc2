// Where `run` installs the outside programs, and how each is started.

import { join } from "node:path";

const installs = join(import.meta.dirname, "../../../target/interop");

export const npmFolder = join(installs, "npm");
export const python = join(installs, "python/bin/python");
/** The folder that has `env/bin/uvx` and `wheels`. */
export const uvFolder = join(installs, "uv");
/** The Python that has the agent frameworks. */
export const agentsPython = join(installs, "agents/bin/python");
export const busybox = join(installs, "busybox/busybox");
export const prometheus = join(installs, "prometheus/usr/bin/prometheus");
export const promtool = join(installs, "prometheus/usr/bin/promtool");
/** `helm`, `kubectl`, `kube-apiserver`, `etcd` or `bwrap`. */
export const clusterTool = (name) => join(installs, "kubernetes/env/bin", name);

/** `valkey-server`, `valkey-cli` or `nginx`. */
export const replicaTool = (name) => join(installs, "replicas/env/bin", name);

/** The folder that has `gitea`, `git` and `git-lfs`. */
export const forgeTools = join(installs, "forge/env/bin");

/** The folder that has `api.github.com.json`, and the documents of `examples`. */
export const apiDocuments = join(installs, "api-documents");

/** The path of a file in an installed `@modelcontextprotocol` package. */
export const packageFile = (path) => join(npmFolder, "node_modules/@modelcontextprotocol", path);

/** A script of servers/. */
const ownServer = (name, argument) => ({
  command: process.execPath,
  args: [
    ...["--import", join(import.meta.dirname, "resolve-peers.mjs")],
    ...[join(import.meta.dirname, `../servers/${name}.mjs`), argument],
  ],
});

/** The OAuth issuer. servers/issuer.mjs describes `settings`. */
export const issuer = (settings) => ownServer("issuer", JSON.stringify(settings));

/** A server on the official SDK that needs OAuth. servers/protected.mjs describes `settings`. */
export const protectedServer = (settings) => ownServer("protected", JSON.stringify(settings));

/** git's HTTP server, for the repositories in `folder`. */
export const forge = (folder) => ownServer("forge", folder);

/** A server on the official SDK with tasks and skills, which says `name` in them. */
export const jobs = (name = "jobs") => ownServer("jobs", name);

/** A FastAPI application. */
export const shop = () => ({ command: python, args: [join(import.meta.dirname, "../servers/shop.py")] });

// The rest are `mcpServers` entries.

export const everything = (transport = "stdio") => ({
  command: process.execPath,
  args: [packageFile("server-everything/dist/index.js"), transport],
});

/** servers/controllable.mjs. `transport` is `stdio` or `http`. */
export const controllable = (transport = "stdio") => ownServer("controllable", transport);

/** servers/keyed.mjs. `mode` is `stdio`, `sessions` or `sessionless`. */
export const keyed = (mode) => ownServer("keyed", mode);

/** servers/ledger.mjs, which appends to `file`. `transport` is `stdio` or `http`. */
export const ledger = (transport, file) => ({ ...ownServer("ledger", transport), env: { LEDGER: file } });

/** The gateway's own demo server. */
export const demo = () => ({ command: process.env.PORTICO_BIN, args: ["demo-upstream"] });

export const filesystem = (folder) => ({
  command: process.execPath,
  args: [packageFile("server-filesystem/dist/index.js"), folder],
});

export const memory = () => ({
  command: process.execPath,
  args: [packageFile("server-memory/dist/index.js")],
});

export const playwright = (...flags) => ({
  command: process.execPath,
  args: [join(npmFolder, "node_modules/@playwright/mcp/cli.js"), ...flags],
});

export const sequentialThinking = () => ({
  command: process.execPath,
  args: [packageFile("server-sequential-thinking/dist/index.js")],
});

export const git = () => ({ command: join(installs, "python/bin/mcp-server-git"), args: [] });

export const sqlite = (file) => ({
  command: join(installs, "agents/bin/mcp-server-sqlite"),
  args: ["--db-path", file],
});

export const time = () => ({
  command: join(installs, "python/bin/mcp-server-time"),
  args: ["--local-timezone", "UTC"],
});

/** The Python SDK's conformance server. `transport` is `stdio` or `http`. */
export const fixture = (transport) => ({
  command: python,
  args: [join(import.meta.dirname, "../servers/fixture.py"), transport],
  env: { PYTHONPATH: join(installs, "fixture/examples/servers/everything-server") },
});
