"""A real MCP server. Run it with a file to log to, for stdio."""

import os
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def orders(log):
    server = MCPServer("orders", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def status(order: str) -> str:
        """Where an order is."""
        log(f"status {order}")
        if order == "crash":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(1)
        if order == "hang":
            time.sleep(600)
        if order == "0":
            raise ToolError("no such order")
        return f"Order {order} has shipped{os.environ.get('ORDERS_NOTE', '')}."

    @server.tool()
    def get_refund(order: str) -> str:
        log(f"get_refund {order}")
        return "Refunded."

    @server.tool(annotations=ToolAnnotations(read_only_hint=False))
    def cancel(order: str) -> str:
        log(f"cancel {order}")
        return "Cancelled."

    return server


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a", buffering=1) as file:
        print(os.getpid(), file=file)
        orders(lambda line: print(line, file=file)).run()
