import pytest

from pepe_nb.tools.sql import normal_sql, only_reads


@pytest.mark.parametrize(
    "text",
    [
        "SELECT count(*), julianday('now') FROM `orders` WHERE note = 'delete; it' AND id IN (1, 2);",
        "-- mine\nwith recent(id) as (select id from orders) select * from recent",
        "select replace(name, 'a', 'b'), row_number() over (order by id) from t",
        "PRAGMA table_info(orders)",
        "show tables",
        "EXPLAIN QUERY PLAN SELECT 1",
    ],
)
def test_sql_that_only_reads(text):
    assert only_reads(text)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT 1; DELETE FROM orders",
        "with gone as (delete from orders returning *) select * from gone",
        "select * into copy from orders",
        "select refund(7)",
        "select nextval('ids')",
        "explain analyze delete from orders",
        "pragma journal_mode = off",
        "select 'open",
        "vacuum",
    ],
)
def test_sql_that_may_write(text):
    assert not only_reads(text)


def test_two_spellings_of_a_statement():
    one = normal_sql("UPDATE orders SET status='Paid' WHERE id != 7")
    assert one == normal_sql("update \"orders\"\n set Status = 'Paid' -- why\n where id<>7;")
    assert one != normal_sql("UPDATE orders SET status='paid' WHERE id != 7")
    assert normal_sql("Delete from my list the old drafts") is None
