# A support agent that is held to one folder, and that changes nothing without a person's yes.
clients:
  - name: support
    token: ${SUPPORT_TOKEN}
  - name: leads
    token: ${LEADS_TOKEN}

# The first rule that matches decides, and with none the call goes on.
rules:
  # The server's tools have their paths in four arguments.
  - name: own-folder
    tools: [files]
    clients: [support]
    when: >-
      ([?args.?path, ?args.?source, ?args.?destination] + args.?paths.orValue([]))
        .exists(path, !within(path, "/srv/files/support"))
    action: deny
    message: Use absolute paths under /srv/files/support.

  - name: moves
    tools: [files/move_file]
    action: approve # another person: the admin, or one of these
    approvers: [leads]

  - name: changes
    when: "!tool.read_only" # in quotes, since YAML gives a first ! another meaning
    action: confirm # the caller's own person

# Approvers hear of requests here, and the operator of tools that have changed.
notify:
  url: ${SLACK_WEBHOOK_URL}

# Once `portico pins --accept` has written portico.lock, change this to enforce.
pins: warn

upstreams:
  - name: files
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", /srv/files]
