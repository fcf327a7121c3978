"""The layout of `_row_hash`.

It is a hash of the columns that the table has always had, and then a part for each column that the source
has added, dropped or retyped: a hash of its type, a mark if the row is a change from a log, and a hash of
its value. Blanks stand for a column that the row does not have and for a null, and are left off at the end.
"""

BASE_WIDTH = 32
TYPE_WIDTH = 3
LOGGED = "L"
VALUE_WIDTH = 12
BLANK = "-"
