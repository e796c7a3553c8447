---
# Whether the build and the settings in force must be the declared ones.
verify_setup: true
