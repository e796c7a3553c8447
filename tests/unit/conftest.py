import pytest

from plugins.module_utils.conffile import Configuration


@pytest.fixture(scope="session")
def configuration_of(tmp_path_factory):
    """Reads the given files as a cluster's configuration."""

    def read(main="", auto="", **others):
        directory = tmp_path_factory.mktemp("cluster")
        files = {"postgresql.conf": main, "postgresql.auto.conf": auto}
        for name, text in (files | {f"{name}.conf": text for name, text in others.items()}).items():
            (directory / name).write_bytes(text.encode())
        return Configuration.read(directory / "postgresql.conf", directory)

    return read
