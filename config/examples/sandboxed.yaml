# Servers that are confined to the files and hosts that they need. This takes Linux; see docs/sandbox.md.
# npx and uvx can still install them, though no rule lists a package registry.
upstreams:
  # Only these sites. Any other is refused, and is a `sandbox_denied` event.
  - name: fetch
    command: uvx
    args: [mcp-server-fetch]
    sandbox:
      network: [modelcontextprotocol.io, "*.wikipedia.org:443"]

  # It may read the folder that holds this file, and has no network.
  - name: files
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", .]
    sandbox:
      read: [.]
      network: []

  # It writes only to a folder that each caller has to themselves.
  - name: memory
    command: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    env:
      MEMORY_FILE_PATH: ${caller.dir}/memory.jsonl
    sandbox:
      network: []
