"""A stdio server with one tool, whose schema refers to itself through `$defs`."""

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("trees")


class Tree(BaseModel):
    branches: list["Tree"] = []


@server.tool()
def count(tree: Tree) -> int:
    """Counts the nodes of a tree."""
    return 1 + sum(map(count, tree.branches))


if __name__ == "__main__":
    server.run()
