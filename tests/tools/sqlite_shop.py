"""A SQLite shop that another process can import. Run it with a database, for an MCP server on stdio."""

import os
import sqlite3
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pepe_nb as pn

SCHEMA = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT);
    CREATE TABLE refunds (
        id INTEGER PRIMARY KEY, order_id INTEGER, token TEXT, at TEXT DEFAULT CURRENT_TIMESTAMP
    );
    CREATE TABLE log (line TEXT);
    INSERT INTO orders VALUES (1, 'open'), (2, 'open'), (7, 'open'), (8, 'open');
"""


def make(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(SCHEMA)
    return path


def pay_back(path, order):
    with closing(sqlite3.connect(path)) as db, db:
        if not db.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", [order]).rowcount:
            return f"Error: there is no order {order}"
        db.execute("INSERT INTO refunds (order_id, token) VALUES (?, ?)", [order, uuid.uuid4().hex])
        db.execute("INSERT INTO log VALUES (?)", [f"refunded {order}"])
    return "Refunded."


@pn.tool(name="pay_back")
def refund(order: int) -> str:
    return pay_back(pn.environment(), order)


def refunding(prompt):
    return " ".join(refund(int(order)) for order in prompt.split()) or "Nothing to do."


@contextmanager
def noting(case):
    """Leaves a file that says which process closed it."""
    yield Path(case.meta["folder"])
    Path(case.meta["folder"], f"left-{os.getpid()}").touch()


def where(prompt, environment):
    return str(environment)


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool(name="pay_back")
    def served(order: int) -> str:
        return pay_back(sys.argv[1].removeprefix("--db="), order)

    server.run()
