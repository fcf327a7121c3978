"""An erasure reaches the dbt models below the table."""

import pytest

from lakehouse_tests.governance.people import ANN, BOB
from lakehouse_tests.project import D1, D2

pytestmark = pytest.mark.heavy

INCREMENTAL = """{{{{ config(materialized='incremental'{options}) }}}}
select id, email from {above}
{{% if is_incremental() %}} where id > (select max(id) from {{{{ this }}}}) {{% endif %}}
"""
SNAPSHOT = """{% snapshot history %}
{{ config(target_schema='marts', unique_key='id', strategy='check', check_cols='all') }}
select id, email from {{ source('crm', 'people') }}
{% endsnapshot %}
"""


def fill(people, **models):
    people.files(key="id")
    people.write("dbt_project/dbt_project.yml", "name: crm\nprofile: lakehouse\n")
    for name, (above, options) in models.items():
        people.write(f"dbt_project/models/{name}.sql", INCREMENTAL.format(above=above, options=options))
    people.documents(D1, {"id": 1, "email": ANN}, {"id": 2, "email": BOB})


def test_models_are_built_anew_and_those_that_cannot_be_are_named(people):
    source = "{{ source('crm', 'people') }}"
    fill(people, first=(source, ""), second=("{{ ref('first') }}", ""), kept=(source, ", full_refresh=false"))
    people.write("dbt_project/snapshots/history.sql", SNAPSHOT)
    people.run("--date", D1)

    output = people.cli("forget", "crm.people", "--where", f"email={ANN}", "--yes").output

    assert "keep the erased rows until you delete them: history, kept" in output
    found = {
        name: people.sql(f"SELECT email FROM marts.{name} ORDER BY id")
        for name in ("first", "second", "kept")
    }
    assert found == {"first": [(BOB,)], "second": [(BOB,)], "kept": [(ANN,), (BOB,)]}


@pytest.mark.slow
def test_a_model_that_could_not_be_built_anew_is_by_the_next_run(people):
    fill(people, first=("{{ source('crm', 'people') }}", ""))
    people.run("--date", D1)
    model = people.folder / "dbt_project/models/first.sql"
    model.write_text((good := model.read_text()).replace("select id,", "select nothing,"))

    output = people.cli("forget", "crm.people", "--where", f"email={ANN}", "--yes", status=1).output
    assert "may still hold erased rows" in output

    model.write_text(good)
    people.run("--date", D2)
    assert people.sql("SELECT email FROM marts.first") == [(BOB,)]
    assert ANN.encode() not in (people.folder / "warehouse.duckdb").read_bytes()
