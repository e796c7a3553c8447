"""Documentation of the options that modules share. Their argument specs are in module_utils/module.py."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  server:
    description:
      - The server to work on. The module runs as root or as the server's own account, and connects as the
        latter.
    type: dict
    required: true
    suboptions:
      database:
        description: The database whose tables are cached.
        type: str
        required: true
      socket_dir:
        description: The directory of the server's Unix socket.
        type: path
        default: /var/run/postgresql
      port:
        description: The server's port.
        type: int
        default: 5432
      user:
        description: A database superuser.
        type: str
        default: postgres
      service_manager:
        description: What restarts the server.
        type: str
        default: auto
        choices: [auto, systemd, pg_ctl]
      systemd_unit:
        description: The server's unit. By default the unit whose main process is the postmaster.
        type: str
      patroni_url:
        description: This member's REST API. By default the one in Patroni's own configuration.
        type: str
      patroni_ca_file:
        description: The authority that signed the API's certificate.
        type: path
      patroni_cert_file:
        description: A client certificate for the API.
        type: path
      patroni_key_file:
        description: That certificate's key.
        type: path
      state_dir:
        description: Where the host keeps its run lock, its state and replaced libraries.
        type: path
      run:
        description: The run that holds the lock. Without it, a change is refused while any run does.
        type: str
      run_lease_seconds:
        description: How long a silent run keeps the lock.
        type: int
        default: 300
requirements:
  - Python 3.9 or later
  - psycopg 3.1 or later
"""

    SETTINGS = r"""
options:
  settings:
    description: The extension's settings, named without their prefix. Others take their defaults.
    type: dict
    default: {}
"""

    TOKEN = r"""
options:
  token:
    description: The RESP token. Without it, the one on the host is kept, or one is generated.
    type: str
"""

    CRON = r"""
options:
  cron:
    description: Whether pg_cron is to be preloaded too. It is never taken out.
    type: bool
    default: false
"""

    MEMBERS = r"""
options:
  members:
    description: The members that the Patroni cluster must have, no more and no fewer. By default any.
    type: list
    elements: str
    default: []
"""

    LEADER_RESTART = r"""
options:
  leader_restart:
    description: How the leader of a Patroni cluster gets its restart.
    type: str
    default: auto
    choices: [auto, switchover, switchover_and_back, in_place]
"""

    TABLES = r"""
options:
  tables:
    description:
      - Each is a name as SQL spells it, or a mapping with C(name) and any of C(state), C(writable),
        C(namespace) and C(expiry_column). A name without a schema is in C(public).
    type: list
    elements: raw
    default: []
  exclusive:
    description: Whether an attached table that is not listed counts as absent.
    type: bool
    default: false
"""

    PATIENCE = r"""
options:
  lock_timeout_ms:
    description: How long one request for a table's lock may wait.
    type: int
    default: 100
  retry_seconds:
    description: How long to keep trying for the locks of busy tables.
    type: int
    default: 60
"""
