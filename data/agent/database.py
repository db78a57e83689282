"""The shop's data: which orders came back, and a SQLite table of refunds."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

RETURNED_ORDERS = {1001}
"""Only these are due a refund."""


def query(sql: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(Path(__file__).with_name("shop.db"))) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER)")
        return connection.execute(sql, values).fetchall()
