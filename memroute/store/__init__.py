"""The SQL store. Each module holds the queries of one table or two; callers bring the transaction."""

from sqlalchemy import Connection

from memroute.store.database import Database
from memroute.store.dialect import Lock
from memroute.store.dialect.sqlite import is_open_elsewhere, is_writable

__all__ = ["Connection", "Database", "Lock", "is_open_elsewhere", "is_writable"]
