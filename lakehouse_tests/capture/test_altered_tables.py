"""A captured table whose columns change."""


def test_only_updates_make_history(shop):
    shop.capture(t={"load": "scd2"})
    shop.run()
    shop.execute("alter table t add note text")
    assert "`note` is new" in shop.run()
    shop.execute("update t set note = 'n' where id = 1")
    shop.run()
    assert shop.history(columns="id, note") == [(1, None, False), (1, "n", True), (2, None, True)]
    shop.execute("alter table t add tier int default 3", "alter table t rename v to w")
    shop.run()
    shop.execute("alter table t alter tier type text")
    assert "`tier` was bigint and is now text" in shop.run()
    expected = [(1, "a", None, None, False), (1, None, "a", "3", True), (2, None, "b", "3", True)]
    assert shop.history(columns="id, v, w, tier") == expected
    shop.project.cli("rebuild")
    assert shop.history(columns="id, v, w, tier") == expected


def test_a_masked_column_whose_name_goes_to_another_stays_out(shop):
    shop.execute("create table a (id int primary key)")
    shop.capture(a={"allow_empty": True}, t={"mask": {"v": "redact"}})
    shop.run()
    shop.execute(
        "alter table t rename v to w", "alter table t add v text", "insert into t values (3, 'planted')"
    )
    assert "`w: redact`" in shop.run(status=1)
    assert not any(b"planted" in path.read_bytes() for path in shop.project.folder.rglob("*.parquet"))
    shop.capture(a={"allow_empty": True}, t={"mask": {"v": "redact", "w": "redact"}})
    shop.run()
    assert len({w for _, w in shop.loaded(columns="id, w")} - {None, "planted"}) == 1
