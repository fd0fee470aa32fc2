//! Portico's client side: the MCP transports and the probes.
