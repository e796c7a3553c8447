---
# Debian 12 ships 2.14, which the linter no longer knows.
requires_ansible: ">=2.14.0" # noqa: meta-runtime[unsupported-version]
