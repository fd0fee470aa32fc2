//! Portico's model of MCP: envelopes, revisions, framing, calls and replies.
