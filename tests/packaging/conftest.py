import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from devtools import pythons
from devtools.machine import CHECKOUT, install_packages, run, scratch_directory
from tests.packaging.user import application_cluster

REQUIRED = yaml.safe_load((CHECKOUT / "meta/runtime.yml").read_text())["requires_ansible"]


def pytest_addoption(parser):
    oldest = REQUIRED.removeprefix(">=").removesuffix(".0")
    parser.addoption("--ansible-core", default=oldest, help="the series that installs and runs the tarball")
    parser.addoption("--controller-python", help="the version of Python under that ansible-core")
    parser.addoption("--host-python", help="the version of Python that runs the modules")


@pytest.fixture(scope="session")
def ansible_core(request):
    option = request.config.getoption
    return pythons.ansible_core(option("--ansible-core"), option("--controller-python"))


@pytest.fixture(scope="session")
def host_python(request):
    """By default the oldest. That takes micromamba, which only CI has to have."""
    if version := request.config.getoption("--host-python"):
        return pythons.python(version)
    if shutil.which("micromamba") or os.environ.get("CI"):
        return pythons.python(pythons.OLDEST_HOST_PYTHON)
    return Path(sys.executable)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A clone of the checkout as it stands, with what is not yet committed."""
    install_packages("git")
    directory = tmp_path_factory.mktemp("repository")
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--initial-branch=main")
    run(*git, "--work-tree", CHECKOUT, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=The checkout")
    run(*git, "reset", "--hard")
    return directory


@pytest.fixture
def cluster(stock_installation):
    with scratch_directory() as prefix, application_cluster(stock_installation.private_copy(prefix)) as made:
        yield made
