"""The process of a `sql` step with `spark`: runs the file's statements on Spark SQL, one after another."""

import sys
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from lakehouse.steps.spark import spark_step
from lakehouse.steps.statements import TYPES_VARIABLE, spark_statements

# Variables come as JSON, which has none of these.
_PARSERS: dict[str, Any] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "Decimal": Decimal,
}


def main(path: str) -> None:
    from pyspark.errors import PySparkException

    with open(path, encoding="utf-8-sig") as file:
        statements = spark_statements(file.read())
    if not statements:
        sys.exit("The SQL holds no statement.")
    with spark_step() as step:
        step.spark.sparkContext.setLogLevel("OFF")  # Its stack traces would bury the cause.
        kinds, values = step.pipes.extras[TYPES_VARIABLE], step.pipes.extras
        typed = {name: _PARSERS.get(kind, lambda same: same)(values[name]) for name, kind in kinds.items()}
        failure = None
        for number, statement in enumerate(statements, 1):
            try:
                # A command runs at once. A query runs only when its rows are written somewhere.
                result = step.spark.sql(statement, args=typed if ":" in statement else None)
                if result.columns:
                    result.write.format("noop").mode("overwrite").save()
            except PySparkException as error:
                failure = f"Statement {number} failed: {str(error).splitlines()[0]}"
                break
    sys.exit(failure)


if __name__ == "__main__":
    main(sys.argv[1])
