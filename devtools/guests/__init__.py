"""Debian test hosts with systemd and sshd, as containers or virtual machines, on a network with no way out.

`session` is the entry point. It runs as the developer, and starts `images` and `supervisor` as root.
"""
