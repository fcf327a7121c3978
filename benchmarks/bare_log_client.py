"""Reads a backlog with the usual Python client, and keeps nothing. It runs in the peers' environment."""

import json
import sys
from itertools import islice


def mysql(settings: dict, file: str, offset: int) -> int:
    from pymysqlreplication import BinLogStreamReader
    from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

    kinds = [WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent]
    stream = BinLogStreamReader(
        settings, server_id=99, log_file=file, log_pos=offset, resume_stream=True, only_events=kinds
    )
    return sum(len(event.rows) for event in stream)


def mongodb(url: str, database: str, time: list[int], count: int) -> int:
    from bson import Timestamp
    from pymongo import MongoClient

    with MongoClient(url) as client:
        stream = client[database].watch(
            start_at_operation_time=Timestamp(*time), full_document="updateLookup"
        )
        return sum(1 for _ in islice(stream, count))


if __name__ == "__main__":
    print({"mysql": mysql, "mongodb": mongodb}[sys.argv[1]](*json.loads(sys.argv[2])))
