"""Real drivers and ORMs, with their default options, get their rows from the cache."""

import asyncio
import uuid

import asyncpg
import django
import pytest
import sqlalchemy
from django.conf import settings
from django.db import connection as django_connection
from django.db import models
from sqlalchemy import orm

from devtools.cluster import SUPERUSER

pytestmark = pytest.mark.usefixtures("t")


def twice(server, read):
    """The result of a read that must hit the second time."""
    first = read()
    with server.only_hits():
        assert read() == first
    return first


@pytest.fixture(scope="module")
def django_model(shared_server):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": SUPERUSER}
    settings.configure(
        DATABASES={"default": database | {"HOST": str(shared_server.cluster.socket_dir)}},
        INSTALLED_APPS=["django.contrib.sessions"],
        SECRET_KEY="for tests",
    )
    django.setup()

    class Person(models.Model):
        id = models.IntegerField(primary_key=True)
        v = models.TextField()

        class Meta:
            app_label = "people"
            db_table = "t"

    yield Person
    django_connection.close()


def test_django_queries(server, django_model):
    people = django_model.objects
    assert twice(server, lambda: people.get(pk=1).v) == "alice"
    assert twice(server, lambda: people.filter(pk=2).first().v) == "bobby"
    assert twice(server, lambda: people.filter(pk=1).exists())
    assert twice(server, lambda: [person.v for person in people.in_bulk([2, 1]).values()]) == [
        "alice",
        "bobby",
    ]
    django_model(id=1, v="carol").save()
    assert twice(server, lambda: people.get(pk=1).v) == "carol"
    people.filter(pk=1).delete()
    assert not people.filter(pk=1).exists()


@pytest.mark.usefixtures("django_model")
def test_django_sessions(server, db):
    # Django's own models can be imported only once it is configured.
    from django.contrib.sessions.backends.db import SessionStore

    with django_connection.schema_editor() as editor:
        editor.create_model(SessionStore.get_model_class())
    db.attach("django_session")
    session = SessionStore()
    session["user"] = 7
    session.create()
    assert twice(server, lambda: SessionStore(session.session_key).load()) == {"user": 7}
    db.run("UPDATE django_session SET expire_date = now() - interval '1 day'")
    assert twice(server, lambda: SessionStore(session.session_key).load()) == {}


class Base(orm.DeclarativeBase):
    pass


class Membership(Base):
    __tablename__ = "memberships"
    team: orm.Mapped[uuid.UUID] = orm.mapped_column(primary_key=True)
    login: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    person_id: orm.Mapped[int] = orm.mapped_column(sqlalchemy.ForeignKey("t.id"))
    person: orm.Mapped["Person"] = orm.relationship()


class Person(Base):
    __tablename__ = "t"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    v: orm.Mapped[str]


def test_sqlalchemy(server, db):
    engine = sqlalchemy.create_engine(
        f"postgresql+psycopg://{SUPERUSER}@/postgres?host={server.cluster.socket_dir}",
        poolclass=sqlalchemy.NullPool,
    )
    Base.metadata.create_all(engine)
    db.attach("memberships")
    team = uuid.UUID(int=7)

    def in_session(work):
        with orm.Session(engine) as session, session.begin():
            return work(session)

    def read(query):
        return twice(server, lambda: in_session(query))

    in_session(lambda session: session.add(Membership(team=team, login="b", person_id=2)))
    batch = sqlalchemy.select(Person.v).where(Person.id.in_([2, 1]))
    assert read(lambda session: session.get(Person, 1).v) == "alice"
    assert read(lambda session: session.query(Person).filter_by(id=2).first().v) == "bobby"
    assert read(lambda session: session.scalars(batch).all()) == ["alice", "bobby"]
    assert read(lambda session: session.get(Membership, (team, "b")).person.v) == "bobby"
    in_session(lambda session: session.merge(Person(id=1, v="carol")))
    assert read(lambda session: session.get(Person, 1).v) == "carol"


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_hits_before_and_after_it_prepares(server, db, binary):
    cursor = db.connection.cursor(binary=binary)
    db.cached("SELECT v FROM t WHERE id = 2")
    with server.counting() as counted:
        for _ in range(15):
            assert cursor.execute("SELECT * FROM t WHERE id = %s", [1]).fetchall() == [(1, "alice")]
            assert cursor.execute("SELECT id FROM t WHERE id = ANY(%s)", [[2, 1]]).fetchall() == [(1,), (2,)]
    assert (counted.hits, counted.misses) == (45, 0)
    assert db.value("SELECT count(*) FROM pg_prepared_statements WHERE statement ~ 'FROM t WHERE'") == 2


def test_psycopg_pipeline_reads_its_own_write(db):
    with db.connection.pipeline():
        before = db.connection.execute("SELECT v FROM t WHERE id = %s", [1])
        db.connection.execute("UPDATE t SET v = 'carol' WHERE id = %s", [1])
        after = db.connection.execute("SELECT v FROM t WHERE id = %s", [1])
    assert (before.fetchone(), after.fetchone()) == (("alice",), ("carol",))


@pytest.fixture
def with_asyncpg(server):
    """Runs a coroutine function that takes a connection."""

    async def connected(work):
        connection = await asyncpg.connect(host=str(server.cluster.socket_dir), user=SUPERUSER)
        try:
            await work(connection)
        finally:
            await connection.close()

    return lambda work: asyncio.run(connected(work))


def test_asyncpg(server, db, with_asyncpg):
    async def work(connection):
        with server.only_hits():
            for _ in range(10):
                assert await connection.fetchval("SELECT v FROM t WHERE id = $1", 1) == "alice"
                rows = await connection.fetch("SELECT v FROM t WHERE id = ANY($1::bigint[])", [2, 1])
                assert [row["v"] for row in rows] == ["alice", "bobby"]
        await connection.execute("UPDATE t SET v = $1 WHERE id = $2", "carol", 1)
        assert await connection.fetchval("SELECT v FROM t WHERE id = $1", 1) == "carol"

    db.cached("SELECT v FROM t WHERE id = 2")
    with_asyncpg(work)


def test_a_protocol_portal_is_the_target_of_where_current_of(db, with_asyncpg):
    async def work(connection):
        async with connection.transaction():
            cursor = await connection.cursor("SELECT v FROM t WHERE id = ANY($1)", [1, 2])
            portal = await connection.fetchval("SELECT name FROM pg_cursors WHERE name <> ''")
            for name in ("alice", "bobby"):
                assert (await cursor.fetchrow())["v"] == name
                await connection.execute(f'UPDATE t SET v = upper(v) WHERE CURRENT OF "{portal}"')

    db.cached("SELECT v FROM t WHERE id = 2")
    with_asyncpg(work)
    assert db.cached("SELECT v FROM t WHERE id IN (1, 2)") == [("ALICE",), ("BOBBY",)]


def test_a_suspended_portal_keeps_its_snapshot(db, with_asyncpg):
    async def work(connection):
        async with connection.transaction():
            cursor = await connection.cursor("SELECT v FROM t WHERE id = ANY($1)", [1, 2])
            assert (await cursor.fetchrow())["v"] == "alice"
            db.run("UPDATE t SET v = 'changed'")
            assert db.cached("SELECT v FROM t WHERE id = 2") == [("changed",)]
            assert (await cursor.fetchrow())["v"] == "bobby"

    with_asyncpg(work)
