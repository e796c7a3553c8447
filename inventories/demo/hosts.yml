---
# The throwaway cluster of `make demo`, which says in the environment where that cluster is.
pg_local_cache:
  hosts:
    demo:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
      # The cluster and its copy of PostgreSQL belong to whoever runs the demo.
      ansible_become: false
      pg_local_cache_pg_socket_dir: "{{ lookup('ansible.builtin.env', 'DEMO_DIR', default=undef()) }}"
      pg_local_cache_state_dir: "{{ pg_local_cache_pg_socket_dir }}/state"
  vars:
    pg_local_cache_database: demo
    pg_local_cache_memory_budget_mb: 384
    pg_local_cache_tables:
      - public.pgbench_accounts
