"""Two rows may have one key for a time, and the deletion of one must not take the other along."""

from lakehouse_tests.capture import test_mongodb_log, test_mysql_log

TABLES = {
    "deferred": "(id int primary key deferrable, v text)",
    "loose": "(id int, v text)",
    "paired": '(id int, "a%b:c" timestamptz default now(), v text)',
    "unique": "(id int primary key, v text)",
}


def test_postgres(empty_shop):
    shop = empty_shop

    def run_after(*statements):
        shop.execute(*statements)
        said = shop.run()
        for name in TABLES:
            assert shop.loaded(f'"{name}"') == shop.rows(f'select id, v from "{name}" order by id'), name
        return said

    for name, columns in TABLES.items():
        shop.execute(f'create table "{name}" {columns}', f'alter table "{name}" replica identity full')
    shop.capture(**{name: {} for name in TABLES} | {"paired": {"key": ["id", "a%b:c"]}})
    run_after(*(f"insert into \"{name}\" (id, v) values (1, 'a'), (2, 'b'), (3, 'c')" for name in TABLES))
    said = run_after(
        "update deferred set id = id + 1",
        "insert into loose values (1, 'new')",
        "delete from loose where v = 'a'",
        "update paired set id = 3 - id where id < 3",
    )
    assert said.count("new snapshot") == 3
    ordinary = "delete from {0} where id in (2, 3); insert into {0} (id, v) values (3, 'back')"
    assert "snapshot" not in run_after(*(ordinary.format(f'"{name}"') for name in TABLES))


def test_postgres_with_a_key_that_is_part_of_the_primary_key(empty_shop):
    shop = empty_shop
    shop.execute(
        "create table t (id int, version int, v text, primary key (id, version))",
        "insert into t values (1, 1, 'a'), (2, 1, 'b'), (3, 1, 'c')",
    )
    shop.capture(t={})
    shop.run()
    shop.execute("insert into t values (1, 2, 'new')", "delete from t where v = 'a'")
    assert "new snapshot" in shop.run()
    assert shop.loaded("t") == [(1, "new"), (2, "b"), (3, "c")]
    shop.execute("update t set version = 2, v = 'moved' where id = 2", "delete from t where id = 3")
    assert "snapshot" not in shop.run()
    assert shop.loaded("t") == [(1, "new"), (2, "moved")]


def test_mysql(tmp_path, mysql_url):
    shop = test_mysql_log.Shop(mysql_url, tmp_path)
    with shop.connection:
        shop.do("create table t (id int, `a%b` timestamp default '2024-01-01 10:00:00', v text)")
        shop.do("insert into t (id, v) values (1, 'a'), (2, 'b'), (3, 'c')")
        shop.capture("t", paired={"table": "t", "key": ["a%b", "id"]})
        shop.project.run()
        for statements, snapshots in (
            (["insert into t (id, v) values (1, 'new')", "delete from t where v = 'a'"], 2),
            (["delete from t where id > 1", "insert into t (id, v) values (3, 'back')"], 0),
        ):
            shop.do(*statements)
            assert shop.project.run().count("new snapshot") == snapshots
            assert shop.loaded("t") == shop.loaded("paired") == shop.do("select id, v from t order by id")


def test_mongodb(tmp_path, mongo):
    shop = test_mongodb_log.Shop(mongo.url, mongo.client[mongo.database], tmp_path)
    collection = shop.db.create_collection("t", **test_mongodb_log.IMAGES)
    collection.insert_many([{"of": {"sku": sku}, "v": "old"} for sku in "abc"])
    shop.capture(t={"key": "of.sku"})
    shop.project.run()
    collection.insert_one({"of": {"sku": "a"}, "v": "new"})
    collection.delete_one({"of.sku": "a", "v": "old"})
    assert "new snapshot" in shop.project.run()
    collection.delete_many({"v": "old"})
    collection.insert_one({"of": {"sku": "c"}, "v": "back"})
    assert "snapshot" not in shop.project.run()
    assert shop.project.sql("select of__sku, v from src.t order by 1") == [("a", "new"), ("c", "back")]
