import lakehouse
from lakehouse_tests.orchestration.conftest import Billing
from lakehouse_tests.project import D1


def reads(project, *selectors):
    return [
        (row["table"], row["detail"]) for row in project.rows("audit", *selectors) if row["action"] == "read"
    ]


def test_reads_are_recorded_without_their_values(tmp_path):
    project = Billing(tmp_path)
    project.day(D1, 4711)
    project.run("--date", D1)
    project.sql(
        "with own as (select * from Billing.Invoices where amount = 4711) from own, pg_catalog.pg_class"
    )
    project.sql("select * from raw.billing.invoices", "--lake")
    project.cli("sql", "select * from billing.nothing", status=2)
    project.cli("rejected", "billing.invoices")
    opened = lakehouse.open(tmp_path)
    opened.read("billing.invoices", filter=[("amount", "==", 4711)])
    opened.sql("select 'from hr.staff', * from billing.invoices")
    ways = ["sql", "sql --lake", "rejected", "Python, clean", "Python, sql"]
    assert reads(project, "billing") == [("billing.invoices", way) for way in ways]
    assert {table for table, _ in reads(project)} == {"billing.invoices", "pg_catalog.pg_class"}
    assert not any("4711 " in path.read_text() for path in tmp_path.glob("lake/audit/reads/*"))


def test_a_reader_who_cannot_write_still_reads(tmp_path):
    project = Billing(tmp_path)
    project.day(D1, 5)
    project.run("--date", D1)
    project.write("lake/audit", "Permissions do not stop root, and a file in the folder's place does.")
    assert project.sql("select amount from billing.invoices") == [(5,)]
    assert lakehouse.open(tmp_path).read("billing.invoices")["amount"].to_pylist() == [5]
