# Many tools, few of them in the model's context: clients search for the rest.
catalog_mode: lazy
listen_addr: localhost:${GATEWAY_LISTEN_PORT:-3500}

# A top-level key that begins with x- is only a home for anchors.
x-patient: &patient
  startup_timeout: 3m
  call_timeout: 10m

upstreams:
  - name: time
    command: uvx
    args: [mcp-server-time]
    expose: true # listed directly, even in lazy mode
    prefix: "" # and under its own tool names

  - name: github
    description: Issues and pull requests, read-only
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer ${GITHUB_TOKEN} # from the environment, or from .env
    tools:
      allow: [get_*, list_*, search_*]
      deny: ["*secret*"]
      rename: { search_repositories: find_repository }
      max_description: 300

  - <<: *patient
    name: browser
    command: npx
    args: [-y, "@playwright/mcp", --headless]
    idle_timeout: 5m
    max_instances: 4 # each caller gets its own browser, and the longest idle one makes room
