"""The distribution's HAProxy."""

import re
from pathlib import Path

from devtools.machine import CACHE, SUDO, CommandError, install_packages, run, scratch_directory


def program() -> Path:
    """Unpacked on first use, since installing the package would start a service."""
    path = CACHE / "haproxy/haproxy"
    if not path.exists():
        with scratch_directory() as scratch:
            download = ["env", f"--chdir={scratch}", "apt-get", "download", "haproxy"]
            try:
                run(*download)
            except CommandError:
                run(*SUDO, "apt-get", "update")
                run(*download)
            (package,) = scratch.glob("*.deb")
            install_packages(*re.findall(r"\blib[\w.+-]+", run("dpkg-deb", "--field", package, "Depends")))
            run("dpkg-deb", "--extract", package, scratch)
            run("install", "-D", scratch / "usr/sbin/haproxy", staged := path.with_name(scratch.name))
            staged.rename(path)
    return path
