"""The contract suite and the random histories, on the other catalogs and on a bucket."""

import pytest

from lakehouse_tests.warehouse.feeding import only_on
from lakehouse_tests.warehouse.test_any_order import test_the_warehouse_agrees_with_the_model  # noqa: F401
from lakehouse_tests.warehouse.test_contract import *  # noqa: F403

pytestmark = [pytest.mark.slow, only_on("bucket", "postgres", "rest", "rest-by-table", "glue", "hive")]
