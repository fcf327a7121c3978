"""A collection whose cursor is a number."""

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder


def test_new_documents_load_whatever_the_number_means(tmp_path, monkeypatch, mongo):
    """`large` could be a time, so no day takes it and it is left to the sweep."""
    project, tickets = ProjectFolder(tmp_path), mongo.client[mongo.database].tickets
    tables = {
        "by_id": {"collection": "tickets", "cursor": "_id", "sweep": False},
        "by_large": {"collection": "tickets", "key": "_id", "cursor": "large"},
    }
    project.source("src", type="mongodb", url=mongo.url, database=mongo.database, tables=tables)
    for number, day in enumerate((D1, D2, D3), 1):
        tickets.insert_one({"_id": number, "large": 10**18 * 9 + number})
        set_time(monkeypatch, f"{day} 12:00")
        project.run()
    assert project.sql("select _id, _ds from src.by_id order by 1") == [(1, D1), (2, D2), (3, D3)]
    assert project.sql("select _id from src.by_large order by 1") == [(1,), (2,), (3,)]
