"""`add` suggests the log where the server is ready, and tables that it cannot read are queried beside it."""

import secrets

from sqlalchemy import make_url


def test_the_suggestion_works_once_it_is_uncommented(empty_shop):
    shop = empty_shop
    shop.execute(
        "create table t (id int primary key, v text)",
        "create table keyless (id int, v text)",
        "create unlogged table scratch (id int primary key, v text)",
        *(f"insert into {name} values (1, 'a'), (2, 'b')" for name in ("t", "keyless", "scratch")),
    )
    assert "uncomment `capture: log`" in shop.project.cli("add", shop.url, "--name", "shop").output
    assert shop.slot() == []
    shop.run()
    file = shop.project.folder / "sources/shop.yaml"
    assert file.read_text().count("# capture: query") == 2
    file.write_text(file.read_text().replace("# capture:", "capture:"))
    for number in (1, 2):
        for name in ("t", "keyless", "scratch"):
            shop.execute(f"update {name} set v = 'x' where id = {number}")
        shop.run()
        for name in ("t", "keyless", "scratch"):
            assert shop.loaded(name) == shop.rows(f"select * from {name} order by id")
    assert shop.rows("select tablename from pg_publication_tables") == [("t",)]


def test_a_role_that_may_not_read_the_log_gets_no_suggestion(empty_shop):
    shop, role = empty_shop, f"reader_{secrets.token_hex(4)}"
    shop.execute(
        "create table t (id int primary key)",
        f"create role {role} login password 'not-a-secret'",
        f"grant select on t to {role}",
    )
    url = make_url(shop.url).set(username=role, password="not-a-secret").render_as_string(hide_password=False)
    assert "capture" not in shop.project.cli("add", url, "--name", "shop").output
    assert "capture" not in (shop.project.folder / "sources/shop.yaml").read_text()
