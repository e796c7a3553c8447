"""pg_cron for a private copy of the distribution's PostgreSQL. conda-forge has none."""

from devtools.machine import install_packages
from devtools.postgres import Installation, from_distribution


def add_pg_cron(private: Installation) -> None:
    """The copy may have been made before the package was installed."""
    stock = from_distribution()
    install_packages(f"postgresql-{stock.major}-cron")
    for name, pattern in (("pkglibdir", "pg_cron.so"), ("sharedir", "extension/pg_cron*")):
        source, destination = stock.directory(name), private.directory(name)
        for path in source.glob(pattern):
            if not (link := destination / path.relative_to(source)).exists():
                link.symlink_to(path)
