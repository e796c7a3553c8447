---
pg_local_cache:
  children:
    # Laid out by Debian's own scripts. The API's password is in Patroni's environment, and the superuser has none.
    orders:
      hosts:
        orders1:
        orders2:
        orders3:
          patroni_tags: {nofailover: true}
      vars:
        cluster_name: orders
        postgres_major: 15
        patroni_debian_layout: true
        patroni_tls: false
        patroni_synchronous_mode: true
    # Laid out by Patroni itself. The API takes only clients with a certificate.
    billing:
      hosts:
        billing1:
        billing2:
        billing3:
      vars:
        cluster_name: billing
        postgres_major: 17
        patroni_debian_layout: false
        patroni_tls: true
        patroni_synchronous_mode: quorum

# These also run their cluster's PgBouncer, and behind it an HAProxy that follows the leader.
pooled:
  hosts:
    orders1:
    billing1:
