import pandas as pd
import pytest
import sqlalchemy as sa


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(shop, request):
    engine = sa.create_engine(shop.url.replace("://", f"+{request.param}://"))
    yield engine
    engine.dispose()


def test_reflection(engine):
    inspector = sa.inspect(engine)
    assert sorted(inspector.get_table_names()) == ["orders", "per_customer"]
    assert inspector.get_view_names() == ["large"]
    assert "public" in inspector.get_schema_names()
    assert "amount > 5" in inspector.get_view_definition("large")
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    orders = metadata.tables["orders"]
    assert [(c.name, str(c.type), c.nullable, c.primary_key) for c in orders.columns] == [
        ("id", "BIGINT", False, True),
        ("customer", "VARCHAR(20)", False, False),
        ("amount", "NUMERIC(10, 2)", True, False),
        ("placed", "TIMESTAMP", True, False),
    ]
    assert (orders.comment, orders.c.customer.comment) == ("what was sold", "who paid")
    with engine.connect() as connection:
        query = sa.select(orders.c.id).where(orders.c.customer == "ann").order_by("id").limit(1)
        assert connection.scalars(query).all() == [1]


def test_pandas_reads_and_writes(engine):
    totals = pd.read_sql_table("per_customer", engine).set_index("customer").total
    assert totals.to_dict() == {"ann": 12.5, "bo": 7}
    frame = pd.DataFrame(
        {
            "n": [1, 2],
            "x": [0.5, None],
            "s": ["a\\b", "c'd"],
            "k": [True, False],
            "t": pd.to_datetime(["2026-01-01 10:00", "2026-01-02 11:30"]),
        }
    )
    for _ in range(2):
        frame.to_sql("frame", engine, index=False, if_exists="replace")
    read = pd.read_sql("SELECT * FROM frame ORDER BY n", engine)
    pd.testing.assert_frame_equal(read, frame, check_dtype=False)
