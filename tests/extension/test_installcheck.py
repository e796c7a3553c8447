"""The extension's own pg_regress tests and isolation specs."""

import shutil

import pytest

from devtools.machine import CHECKOUT, CommandError, run

SPECS = sorted(path.stem for path in (CHECKOUT / "extension/test/specs").glob("*.spec"))


@pytest.fixture(scope="module")
def cluster(running_server):
    with running_server({"pg_local_cache.database": "contrib_regression"}, create_extension=False) as server:
        yield server.cluster


@pytest.mark.parametrize(
    "selection",
    [
        pytest.param(["ISOLATION="], id="pg_regress"),
        *(pytest.param(["REGRESS=", f"ISOLATION={spec}"], id=spec) for spec in SPECS),
    ],
)
def test_installcheck(cluster, pytestconfig, tmp_path, selection):
    source = shutil.copytree(pytestconfig.option.extension_source, tmp_path / "extension")
    command = [
        "make",
        "-C",
        source,
        "installcheck",
        f"PG_CONFIG={cluster.installation.pg_config}",
        *selection,
    ]
    try:
        output = run(*command, env=cluster.environment)
    except CommandError as error:
        differences = "".join(path.read_text() for path in source.rglob("regression.diffs"))
        error.add_note(differences)
        raise
    assert "tests passed" in output
