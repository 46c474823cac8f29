"""`read_database`: every source gives the same tables, keys and times, and bad input a clear error."""

import os
import sqlite3
import traceback
import warnings
from contextlib import closing
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg
from hypergnn.data.schema import DataWarning
from hypergnn.data.synthetic import make_shop_tables
from hypergnn.experiments.benchmark import get_data_path
from hypergnn.features.events import compute_aggregates, list_candidates
from hypergnn.features.leakage import find_entity_rows

pytestmark = pytest.mark.filterwarnings("error::hypergnn.data.schema.DataWarning")
SHOP_KEYS = {
    "orders.customer id": "customers",
    "order_items.order id": "orders",
    "order_items.product id": "products",
}


@pytest.fixture(scope="module")
def tables():
    return make_shop_tables(80)


def get_parents(graph):
    return {name: key.parent for name, key in graph.database.foreign_keys.items()}


def get_time_columns(graph):
    return {name: table.time_column for name, table in graph.database.tables.items() if table.time_column}


def compute_all_candidates(database):
    graph = database.with_forecast("customers", "orders", "sum", "90D", "amount")
    entities = find_entity_rows(graph)
    candidates = list_candidates(graph.forecast, graph.examples.horizon, entities, graph.times)
    values = compute_aggregates(database.database, "customers", candidates, entities, graph.times)
    return pd.DataFrame(values, graph.ids, map(repr, candidates)).assign(label=graph.examples.y)


def write_sqlite(path, tables):
    with closing(sqlite3.connect(path)) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False)
    return path


def write_directory(path, tables, suffix, write):
    for name, table in tables.items():
        write(table, path / f"{name}{suffix}")
    return path


def open_engine(path, tables):
    return pytest.importorskip("sqlalchemy").create_engine(f"sqlite:///{write_sqlite(path / 'a.db', tables)}")


SOURCES = {
    "sqlite": lambda path, tables: write_sqlite(path / "my shop #1?.sqlite", tables),
    "url": lambda path, tables: str(open_engine(path, tables).url),
    "engine": open_engine,
    "csv": lambda path, tables: write_directory(path, tables, ".csv", pd.DataFrame.to_csv),
    "european csv": lambda path, tables: write_directory(
        path,
        tables,
        ".csv.gz",
        lambda table, file: table.to_csv(file, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    ),
    "parquet": lambda path, tables: write_directory(path, tables, ".parquet", pd.DataFrame.to_parquet),
    "shuffled": lambda path, tables: {name: t.sample(frac=1, random_state=0) for name, t in tables.items()},
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_same_examples(name, tables, tmp_path):
    database = hg.read_database(SOURCES[name](tmp_path, tables))
    assert get_parents(database) == SHOP_KEYS
    assert get_time_columns(database) == {"customers": "signed up", "orders": "date"}
    expected = compute_all_candidates(hg.read_database(tables))
    pd.testing.assert_frame_equal(compute_all_candidates(database), expected, atol=1e-4)


def test_sqlite_file_is_unchanged_and_missing_one_is_not_created(tables, tmp_path):
    path = write_sqlite(tmp_path / "shop.db", tables)
    contents = path.read_bytes()
    hg.read_database(path)
    for source in (tmp_path / "typo.db", f"sqlite:///{tmp_path}/typo.db"):
        with pytest.raises(FileNotFoundError, match=r"typo\.db"):
            hg.read_database(source)
    assert path.read_bytes() == contents and list(tmp_path.iterdir()) == [path]
    path.write_bytes(b"no database" * 100)
    with pytest.raises(ValueError, match="cannot be read as a SQLite database"):
        hg.read_database(path)


AWKWARD_SCHEMA = """
    CREATE TABLE "order" ("shop" TEXT, "no" INTEGER, "placed at" DATE, PRIMARY KEY ("shop", "no"));
    CREATE TABLE "a""; DROP TABLE ""order" ("s" TEXT, "n" INTEGER, "%: x" REAL, FOREIGN KEY ("s", "n") REFERENCES "order");
    CREATE TABLE "Staff" ("id" BIGINT PRIMARY KEY, "boss" BIGINT REFERENCES "Staff" ("id"));
    INSERT INTO "order" VALUES ('a', 1, '2024-01-05'), ('a', 2, '2024-02-05'), ('b', 1, '2024-03-05');
    INSERT INTO "a""; DROP TABLE ""order" VALUES ('b', 1, 0.5), ('a', 2, 1.5), ('a', NULL, 2.5);
    INSERT INTO "Staff" VALUES (9007199254740992, NULL), (9007199254740993, 9007199254740993);
"""


def check_awkward_schema(source):
    with pytest.warns(DataWarning, match="1 rows have no time"):
        graph = hg.read_database(source)
    database, lines = graph.database, 'a"; DROP TABLE "order'
    assert {key.origin for key in database.foreign_keys.values()} == {"declared"}
    assert database.parent_rows[f"{lines}.s,n"].tolist() == [2, 1, -1]
    assert database.parent_rows["Staff.boss"].tolist() == [-1, 1]
    assert database.times[lines].tolist() == [*database.times["order"][[2, 1]], np.inf]
    assert database.tables[lines].list_features() == ["%: x"]
    return graph


def test_declared_composite_and_self_keys_with_quoted_names(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(AWKWARD_SCHEMA)
    assert "Staff.boss" in repr(check_awkward_schema(tmp_path / "a.db").describe())


@pytest.fixture
def server():
    """An engine on a new database of the PostgreSQL server in $HYPERGNN_POSTGRES_URL, which `.ci/run` starts."""
    if not (url := os.environ.get("HYPERGNN_POSTGRES_URL")):
        pytest.skip("needs a PostgreSQL server in HYPERGNN_POSTGRES_URL")
    sa, name = pytest.importorskip("sqlalchemy"), f"test_{uuid4().hex}"
    with sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield sa.create_engine(sa.make_url(url).set(database=name), poolclass=sa.NullPool)
        connection.exec_driver_sql(f"DROP DATABASE {name}")


def test_postgresql_keys_and_read_only_transaction(server):
    import sqlalchemy as sa

    with server.begin() as connection:
        connection.exec_driver_sql(AWKWARD_SCHEMA.replace("%", "%%"))
    modes = []

    @sa.event.listens_for(server, "before_cursor_execute")
    def record_mode(connection, cursor, *arguments):
        modes.append(cursor.execute("SHOW transaction_read_only").fetchone()[0])

    check_awkward_schema(server)
    assert set(modes) == {"on"}


def test_postgresql_forecast_holds_no_password(server, tables, tmp_path):
    import sqlalchemy as sa

    types = {"amount": sa.Numeric(10, 2), "date": sa.DateTime(timezone=True), "signed_up": sa.Date()}
    for name, table in tables.items():
        table = table.assign(date=table["date"].dt.tz_localize("UTC")) if name == "orders" else table
        table.to_sql(name, server, index=False, dtype=types)
    database = hg.read_database(server.url.render_as_string(hide_password=False))
    pd.testing.assert_frame_equal(
        compute_all_candidates(database), compute_all_candidates(hg.read_database(tables))
    )
    model = hg.AutoGNN(backbones=["linear"], verbose=False)
    hg.Scorer(model.fit(database.with_forecast("customers", "orders", "any", "90D"))).save(tmp_path / "a.hgnn")
    outputs = [model.report().html(), repr(database.describe()), (tmp_path / "a.hgnn").read_text("latin-1")]
    assert server.url.password and not any(server.url.password in text for text in outputs)

    password = "wrong-" + uuid4().hex
    in_query = server.url._replace(password=None).update_query_dict({"password": password})
    for url in (server.url.set(password=password), in_query):
        with pytest.raises(ValueError, match="authentication failed") as error:
            hg.read_database(url.render_as_string(hide_password=False))
        assert password not in "".join(traceback.format_exception(error.value)) and not error.value.__context__


@pytest.mark.parametrize(
    "template", ["nosuchdb://me:{}@localhost/a", "postgresql:/me:{}@localhost", "dbname=a password={}"]
)
def test_malformed_address_hides_password(template):
    password = uuid4().hex
    with pytest.raises((ValueError, OSError)) as error:
        hg.read_database(template.format(password))
    assert password not in "".join(traceback.format_exception(error.value))


def make_frames(**tables):
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def test_keys_are_inferred_where_names_and_values_agree():
    frames = make_frames(
        teams={"id": [1, 2, 3], "size": [3, 1, 2]},
        categories={"code": ["a", "b"]},
        people={"PersonID": [1, 2, 3], "ReportsTo": [None, 1, 1], "categoryCode": ["b", " a", None]},
        team_results={"teamResultId": [1, 2], "home_team_id": [3, 1], "paid": [1, 2], "PersonID": [2, 2]},
        results={"resultId": [1, 2], "session_id": ["x", "x"]},
    )
    graph = hg.read_database(frames)
    assert get_parents(graph) == {
        "people.reportsto": "people",
        "people.categorycode": "categories",
        "team_results.home team id": "teams",
        "team_results.personid": "people",
        "results.session id": "sessions",
    }
    assert graph.database.parent_rows["people.categorycode"].tolist() == [1, 0, -1]
    features = {name: table.list_features() for name, table in graph.database.tables.items()}
    assert {name: keys for name, keys in features.items() if keys} == {
        "teams": ["size"],
        "team_results": ["paid"],
    }


def test_disagreeing_values_are_not_joined_unless_given():
    frames = make_frames(teams={"id": [1, 2]}, games={"team_id": [1, 7, 8, 9]})
    with pytest.warns(DataWarning, match='"team_id" is not joined to teams'):
        graph = hg.read_database(frames)
    assert not get_parents(graph) and not graph.database.tables["games"].list_features()
    with pytest.warns(DataWarning, match='3 values of "team_id" are not in teams .first: "7"'):
        assert get_parents(hg.read_database(frames, {"games.team_id": "teams"})) == {"games.team id": "teams"}
    assert not get_parents(hg.read_database(frames, {"games.team_id": None}))


def test_given_composite_and_secondary_keys():
    frames = make_frames(
        users={"id": [1, 2], "email": ["a@x", "b@x"]},
        lines={"invoice": ["1, 2", "1"], "number": ["3", "2, 3"], "buyer": ["b@x", "a@x"]},
        parcels={"invoice": ["1"], "number": ["2, 3"]},
    )
    keys = {"lines.buyer": "users.email", "parcels.invoice,number": "lines"}
    rows = hg.read_database(frames, keys).database.parent_rows
    assert {name: rows.tolist() for name, rows in rows.items()} == {
        "lines.buyer": [1, 0],
        "parcels.invoice,number": [1],
    }


def test_null_markers_and_repeated_rows_in_csv(tmp_path):
    (tmp_path / "users.csv").write_text("user_id,age\n1,30\n2,40\n2,40\n")
    (tmp_path / "visits.csv").write_text("user_id,page\n2.0,a\n\\N,b\nNULL,c\n1.0,d\n")
    with pytest.warns(DataWarning, match="users: 1 repeated rows dropped"):
        assert hg.read_database(tmp_path).database.parent_rows["visits.user id"].tolist() == [1, -1, -1, 0]


def test_time_is_creation_date_and_never_a_later_one(tables):
    customers = make_shop_tables(80, with_leaks=True)["customers"].drop(columns="signed_up")
    customers["date_of_birth"] = pd.Timestamp("1980-01-01")
    orders = tables["orders"].assign(delivered=tables["orders"]["date"] + pd.Timedelta(days=3)).iloc[:, ::-1]
    visits = pd.DataFrame({"customer_id": [1, 1], "created_at": [1_700_000_000, 1_700_086_400]})
    graph = hg.read_database({"customers": customers, "orders": orders, "visits": visits})
    assert get_time_columns(graph) == {"orders": "date", "visits": "created at"}
    assert graph.database.times["visits"].tolist() == visits["created_at"].tolist()
    assert get_time_columns(hg.read_database(tables, time={"customers": None})) == {"orders": "date"}


def test_order_keeps_its_date_beside_dated_products(tables):
    products = tables["products"].assign(
        launched=pd.Timestamp("2020-01-01"), last_sold=pd.Timestamp("2025-01-01")
    )
    expected = {"customers": "signed up", "orders": "date"}
    assert get_time_columns(hg.read_database(tables | {"products": products})) == expected | {
        "products": "launched"
    }
    assert (
        get_time_columns(hg.read_database(tables | {"products": products.drop(columns="launched")})) == expected
    )


def test_date_in_composite_primary_key_is_time(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("""
            CREATE TABLE sales (shop_id, day, units, PRIMARY KEY (shop_id, day));
            INSERT INTO sales VALUES (1, '2024-01-01', 5), (1, '2024-01-02', 6);
        """)
    assert get_time_columns(hg.read_database(tmp_path / "a.db")) == {"sales": "day"}


def test_unreadable_column_is_left_out_and_unreadable_time_is_refused(tables):
    orders = tables["orders"].astype({"amount": str})
    orders.loc[3, "amount"] = "12x4"
    with pytest.warns(DataWarning, match='"amount", row 3 is "12x4".*left out'):
        graph = hg.read_database(tables | {"orders": orders})
    with pytest.raises(ValueError, match=r'"amount", whose role is: unreadable'):
        graph.with_forecast("customers", "orders", "sum", "90D", "amount")
    with pytest.raises(ValueError, match="day or the month could come first"):
        hg.read_database(make_frames(visits={"day": ["01/02/2024", "03/04/2024"]}))


def test_ignore_takes_tables_and_columns(tables):
    graph = hg.read_database(tables, ignore=["products", "orders.amount", "income"])
    features = {name: table.list_features() for name, table in graph.database.tables.items()}
    assert features == {
        "customers": ["plan", "region"],
        "order_items": ["quantity"],
        "orders": ["delivery days"],
        "products": [],
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": {"invoices": "date"}}, 'names the table "invoices"'),
        ({"time": {"orders": "day"}}, 'has no column "day"'),
        ({"time": "day"}, "names no column"),
        ({"time": {"products": "price"}}, "dates as its times, and products numbers"),
        ({"foreign_keys": {"orders.customer_id": "custmers"}}, 'names the table "custmers"'),
        ({"foreign_keys": {"orders": "customers"}}, "Write foreign_keys as"),
        ({"foreign_keys": ["orders.customer_id"]}, "Write foreign_keys as"),
        ({"foreign_keys": {"orders.customer_id": "customers.plan"}}, "has several rows"),
        ({"ignore": "prodcts"}, "no table or column"),
    ],
)
def test_wrong_argument_is_named(arguments, message, tables):
    with pytest.raises(ValueError, match=message):
        hg.read_database(tables, **arguments)


def test_description_marks_inferences_and_escapes_names(tables):
    page = hg.read_database(tables | {"<b>$x$_{": pd.DataFrame({"customer_id": [1, 1]})}).describe()
    assert "date (inferred)" in repr(page) and "that of orders" in repr(page)
    assert "data:image/png" in page.html() and "<b>" not in page.html()


@pytest.mark.parametrize(
    ("path", "key_count", "time_columns"),
    [
        ("chinook/chinook.sqlite", 11, {"Employee": "hiredate", "Invoice": "invoicedate"}),
        ("formula1", 14, {"races": "date"}),
        ("cdnow", 1, {"purchases": "date"}),
    ],
)
def test_public_databases_need_no_arguments(path, key_count, time_columns):
    if not get_data_path(path).exists():
        pytest.skip("needs data")
    with warnings.catch_warnings(action="ignore"):
        graph = hg.read_database(get_data_path(path))
    assert len(get_parents(graph)) == key_count and get_time_columns(graph) == time_columns


def test_table_is_dated_by_its_own_date_and_a_close_choice_is_named(tables):
    orders, customers = tables["orders"], tables["customers"]
    earlier = orders["date"] - pd.to_timedelta(orders["id"] % 50 + 1, "D")
    orders = orders.assign(card_issued=earlier, since=customers["signed_up"][orders["customer_id"]].to_numpy())
    assert get_time_columns(hg.read_database(tables | {"orders": orders}))["orders"] == "date"
    with pytest.warns(DataWarning, match='orders is dated by "paid", and not by "since"'):
        hg.read_database(
            tables | {"orders": orders.drop(columns="card_issued").rename(columns={"date": "paid"})}
        )


def test_overwritten_dates_and_keys_date_no_table(tables):
    last_orders = tables["orders"].groupby("customer_id").last()
    customers = (
        tables["customers"].drop(columns="signed_up").assign(last_order_id=last_orders["id"].astype("Int64"))
    )
    customers["last_seen"] = tables["customers"]["signed_up"]
    products = tables["products"].assign(restocked_on=pd.Timestamp("2024-12-01"))
    database = hg.read_database(tables | {"customers": customers, "products": products}).database
    assert "customers.last order id" in database.foreign_keys and set(database.time_sources) == {
        "orders",
        "order_items",
    }


def test_keys_in_other_spellings():
    frames = make_frames(
        shop_customer={"id": [1, 2], "prepaid": [0, 1]},
        shop_order={
            "customer_id": [2, 2, 1],
            "employeeid": [5, 5, 6],
            "invoice_no": [7, 8, 9],
            "line_no": [1, 2, 1],
        },
    )
    graph = hg.read_database(frames)
    assert get_parents(graph) == {
        "shop_order.customer id": "shop_customer",
        "shop_order.employeeid": "employees",
    }
    assert [graph.database.tables[name].list_features() for name in frames] == [["prepaid"], ["line no"]]
    with pytest.warns(DataWarning, match='"id" repeats there .first: "2"'):
        hg.read_database(make_frames(users={"id": [1, 2, 2], "age": [3, 4, 5]}, visits={"user_id": [1, 1]}))
    with pytest.raises(ValueError, match="holds months such as 202212"):
        hg.read_database(make_frames(sales={"month": [202212, 202301]}), time="month")
