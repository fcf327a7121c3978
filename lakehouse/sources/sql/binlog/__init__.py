"""MySQL's binlog.

It is decoded here because `mysql-replication` turns zero dates into nulls and passes over compressed
transactions.
"""
