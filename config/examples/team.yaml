# One gateway for a team, behind a proxy that ends TLS: people sign in, machines have tokens.
public_url: https://gw.example.com

oauth:
  issuer: https://id.example.com/realms/staff # exactly as in its tokens
  scopes: [mcp]

clients:
  # The first entry whose claims match applies, and an account that matches none is refused.
  - name: engineers
    claims: { groups: [eng, sre] }
    max_concurrent: 8 # for each person, not for the group
  - name: staff
    claims: { realm_access.roles: staff }
    allow: [time, github/get_*, github/search_*]
    deny: [github/*secret*] # always wins

  - name: ci
    token: ${CI_TOKEN} # if it is unset or empty, the gateway does not start
    allow: [github]
    rate_limit: { rps: 2, burst: 10 }
  - name: prometheus
    token: ${SCRAPE_TOKEN}
    allow: [] # no tools,
    metrics: true # only /metrics

# Defaults for each upstream.
max_concurrent: 32
queue_timeout: 2s # the longest wait for a token or a slot
max_result_bytes: 100000 # a model reads the rest with gate_read_result

redact:
  patterns: ["AKIA[0-9A-Z]{16}"] # besides the secrets in this file

upstreams:
  - name: time
    command: uvx
    args: [mcp-server-time]
    max_result_bytes: 0 # off for this one

  - name: github
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer ${GITHUB_TOKEN}
    rate_limit: { rps: 1, burst: 30 } # shared by all callers
