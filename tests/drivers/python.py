"""Lists tables and runs a federated join through Python's drivers. The argument is the server's port."""
import contextlib
import datetime
import decimal
import sys

import pandas
import psycopg
import pyodbc
import sqlalchemy

PORT = sys.argv[1]
JOIN = "SELECT tag, v FROM a JOIN src.t t USING (k) WHERE v > {} AND tag <> {} ORDER BY 2"

with psycopg.connect(f"host=127.0.0.1 port={PORT} user=admin password=sesame") as connection:
    tables = connection.execute("SELECT table_schema, table_name FROM information_schema.tables").fetchall()
    assert {("main", "a"), ("src", "t")} <= set(tables), tables
    for _ in range(8):  # It prepares a statement that it has run five times.
        assert connection.execute(JOIN.format("%s", "%s"), [20, "x"]).fetchall() == [("q", 40)]
    values = (True, 2**40, 0.5, decimal.Decimal("12.50"), "é'", b"\0\xff", datetime.date(2024, 2, 29), [1, None],
              datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.timezone.utc), datetime.timedelta(1, 2))
    for mark, binary in [("%t", False), ("%b", True)]:
        found = connection.execute("SELECT " + ", ".join([mark] * len(values)), values, binary=binary).fetchone()
        assert found == values, found
    with connection.cursor("named") as cursor:
        cursor.execute("SELECT n FROM src.series WHERE n <= %s ORDER BY n", [5])
        assert (cursor.fetchmany(2), cursor.fetchall()) == ([(1,), (2,)], [(3,), (4,), (5,)])
    connection.execute("CREATE TEMP TABLE list (k int, note text)")
    with connection.cursor().copy("COPY list FROM STDIN") as copy:
        copy.write_row((3, "a\tb"))
    connection.cursor().executemany("INSERT INTO list VALUES (%s, %s)", [(5, None)])
    with connection.cursor().copy("COPY (SELECT note, v FROM list JOIN src.t USING (k) ORDER BY v) TO STDOUT") as copy:
        assert list(copy.rows()) == [("a\tb", "30"), (None, "50")]

with psycopg.connect(f"host=127.0.0.1 port={PORT} user=admin password=sesame", autocommit=True) as connection:
    for batch in [lambda: connection.cursor().executemany("INSERT INTO a VALUES (%s, '')", [(7,), (None,)]),
                  lambda: connection.execute("DELETE FROM a; INSERT INTO a VALUES (NULL, '')")]:
        with contextlib.suppress(psycopg.errors.NotNullViolation):
            batch()
        assert connection.execute("SELECT count(*) FROM a").fetchone() == (2,)

engine = sqlalchemy.create_engine(f"postgresql+psycopg://admin:sesame@127.0.0.1:{PORT}/any")
assert sqlalchemy.inspect(engine).get_table_names() == ["a"]
assert "t" in sqlalchemy.inspect(engine).get_table_names(schema="src")
frame = pandas.read_sql(sqlalchemy.text(JOIN.format(":v", ":tag")), engine, params={"v": 20, "tag": "x"})
assert frame.values.tolist() == [["q", 40]]
assert len(pandas.read_sql_table("t", engine, schema="src")) == 30000
frame.to_sql("saved", engine)
assert pandas.read_sql("saved", engine).set_index("index").values.tolist() == frame.values.tolist()

odbc = pyodbc.connect(f"Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={PORT};Uid=admin;Pwd=sesame;Database=any").cursor()
assert ("src", "t") in [(row[1], row[2]) for row in odbc.tables()]
assert [row.column_name for row in odbc.columns("t", schema="src")] == ["k", "v"]
assert [tuple(row) for row in odbc.execute(JOIN.format("?", "?"), 20, "x")] == [("q", 40)]
