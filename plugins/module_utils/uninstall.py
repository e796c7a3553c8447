"""The last step of a rollback: the files, and our record of the cluster."""

from __future__ import annotations

from . import extension, staging
from .errors import Failure, listing
from .installation import foreign_build_problem
from .server import Server
from .settings import Target
from .system import wait_until

# How long a standby may take to replay its primary's DROP EXTENSION.
REPLAY_SECONDS = 10


def _require_unused(server: Server) -> None:
    if server.running().build or staging.change_for(server.configuration(), Target(None)).places:
        raise Failure("The server still loads the library, or would at its next start. Run rollback.yml.")
    if not wait_until(lambda: not extension.everywhere(server), REPLAY_SECONDS, interval=0.5):
        databases = listing(each.database for each in extension.everywhere(server))
        raise Failure(
            f"The library stays, since writes need it: the extension is still in {databases}. "
            "Roll back the primary, let it replicate, and run again."
        )


def uninstall(server: Server, check_mode: bool) -> tuple[list[str], list[str]]:
    """Returns the files deleted, and the clusters for whose sake none were."""
    _require_unused(server)
    installation = server.installation
    # Of clusters that leave together, the one that comes last must see that the others have gone.
    with installation.exclusive():
        installed = installation.inspect()
        if installed.foreign_library:
            raise Failure(foreign_build_problem(installed.foreign_library))
        users = installation.other_users(server.state_directory, server.data_dir)
        if not check_mode:
            if not users:
                installation.remove()
            server.state_file.delete()
    return ([] if users else installed.files), users
