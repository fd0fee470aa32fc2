# Two local servers behind http://127.0.0.1:3500/mcp.
# Their tools appear as time__get_current_time, files__read_file and so on.
upstreams:
  - name: time
    command: uvx
    args: [mcp-server-time]

  - name: files
    command: npx
    # The dot is the folder that holds this file.
    args: [-y, "@modelcontextprotocol/server-filesystem", .]
