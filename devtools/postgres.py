"""PostgreSQL installations: the distribution's, conda-forge's, and private copies of either."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from devtools.machine import (
    CACHE,
    CHECKOUT,
    SUDO,
    install_packages,
    run,
    scratch_directory,
    unpack_source_package,
)

MAJORS = (14, 15, 16, 17, 18)
# These find the rest of the installation from their own resolved path.
SELF_LOCATING_PROGRAMS = ("postgres", "pg_config", "pg_ctl", "initdb")


@dataclass(frozen=True)
class Installation:
    bindir: Path

    @property
    def pg_config(self) -> Path:
        return self.bindir / "pg_config"

    @cached_property
    def major(self) -> int:
        return int(run(self.pg_config, "--version").split()[1].split(".")[0])

    def directory(self, name: str) -> Path:
        """One of pg_config's directories, such as pkglibdir."""
        return Path(run(self.pg_config, f"--{name}").strip())

    def private_copy(self, destination: Path) -> "Installation":
        """The same server without our extension, in a tree that no other cluster uses."""
        trees = [self.directory(name) for name in ("bindir", "pkglibdir", "sharedir")]
        headers = self.directory("includedir-server")
        root = Path(os.path.commonpath([*trees, headers]))
        for tree in trees:
            shutil.copytree(
                tree,
                destination / tree.relative_to(root),
                copy_function=os.symlink,
                ignore=shutil.ignore_patterns("pg_local_cache*", "bitcode", "man"),
            )
        copied_headers = destination / headers.relative_to(root)
        copied_headers.parent.mkdir(parents=True)
        copied_headers.symlink_to(headers)
        bindir = destination / trees[0].relative_to(root)
        for program in SELF_LOCATING_PROGRAMS:
            (bindir / program).unlink()
            shutil.copy(self.bindir / program, bindir)
        return Installation(bindir)

    def install_extension(self, *make_arguments: str, source: Path = CHECKOUT / "extension") -> None:
        """Build the extension outside the checkout, warnings being errors, and install it here."""
        with scratch_directory() as scratch:
            build = shutil.copytree(source, scratch / "build", ignore=shutil.ignore_patterns("*.o", "*.so"))
            options = [f"PG_CONFIG={self.pg_config}", "COPT=-Werror", *make_arguments]
            run("make", "-C", build, f"-j{os.cpu_count()}", "install", *options)


class CondaInstallation(Installation):
    @classmethod
    def create(cls, major: int, prefix: Path, *options: str) -> "CondaInstallation":
        # PGXS names the compiler that built the server, so that comes along.
        packages = [f"postgresql={major}", "gcc_linux-64", "sysroot_linux-64=2.17"]
        run("micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", *options, *packages)
        return cls(prefix / "bin")

    def private_copy(self, destination: Path) -> Installation:
        # These builds have their prefix written into them, so a copy would point back here.
        return self.create(self.major, destination, "--offline")


def install_server_without_cluster() -> None:
    """Left to itself, the package would create a cluster named main and start it at every boot."""
    install_packages("postgresql-common")
    override = Path("/etc/postgresql-common/createcluster.d/pg_local_cache-dev.conf")
    with scratch_directory() as scratch:
        (scratch / override.name).write_text("create_main_cluster = false\n")
        run(*SUDO, "install", "-D", "--mode=644", scratch / override.name, override)
    try:
        install_packages("postgresql")
    finally:
        run(*SUDO, "rm", override)


def packaged_majors() -> list[int]:
    return [major for major in MAJORS if Path(f"/usr/lib/postgresql/{major}/bin/postgres").exists()]


def from_distribution() -> Installation:
    """The newest supported server among the distribution's packages, installed if there is none."""
    if not packaged_majors():
        install_server_without_cluster()
    if not (present := packaged_majors()):
        raise SystemExit(f"This distribution has no PostgreSQL from {MAJORS[0]} to {MAJORS[-1]}.")
    install_packages(
        "gcc", "libc6-dev", "libkrb5-dev", "make", "procps", f"postgresql-server-dev-{present[-1]}"
    )
    return Installation(Path(f"/usr/lib/postgresql/{present[-1]}/bin"))


def from_conda_forge(major: int) -> Installation:
    """That major version, fetched on first use."""
    prefix = CACHE / f"postgresql-{major}"
    if not (prefix / "bin/pg_config").exists():
        if not shutil.which("micromamba"):
            raise SystemExit(f"PostgreSQL {major} comes from conda-forge: install micromamba and try again.")
        print(f"Fetching PostgreSQL {major} from conda-forge", flush=True)
        CondaInstallation.create(major, prefix)
    return CondaInstallation(prefix / "bin")


def with_checks() -> Installation:
    """The distribution's PostgreSQL, compiled on first use with assertions, ASan and UBSan."""
    major = from_distribution().major
    prefix = CACHE / f"postgresql-{major}-checked"
    # PostgreSQL frees little before it exits, and finds its stack's depth by comparing addresses.
    os.environ["ASAN_OPTIONS"] = "detect_leaks=0:detect_stack_use_after_return=0"
    if not (prefix / "complete").exists():
        print(f"Compiling PostgreSQL {major} with assertions and sanitizers", flush=True)
        install_packages("bison", "bzip2", "flex", "libicu-dev", "pkg-config")
        with scratch_directory() as scratch:
            source = unpack_source_package(f"postgresql-{major}", scratch)
            checks = "-fsanitize=address,undefined -fno-sanitize-recover=all"
            options = ["--enable-cassert", "--with-icu", "--without-readline", "--without-zlib"]
            configure = ["./configure", f"--prefix={prefix}", f"CFLAGS=-O1 -g1 {checks}", *options]
            run("env", f"--chdir={source}", *configure)
            # PostgreSQL generates its headers only in a top-level make.
            run("env", "MAKELEVEL=0", "make", "-C", source, f"-j{os.cpu_count()}", "install-world-bin")
        (prefix / "complete").touch()
    return Installation(prefix / "bin")


def find(name: str) -> Installation:
    """The installation named by `system`, `checked`, a major version or the path of a pg_config."""
    if name == "system":
        return from_distribution()
    if name == "checked":
        return with_checks()
    return from_conda_forge(int(name)) if name.isdigit() else Installation(Path(name).parent)
