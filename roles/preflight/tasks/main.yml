---
# Later roles work from preflight_declared, preflight_plan and preflight_steps.
- name: Begin
  ansible.builtin.import_tasks: begin.yml

- name: Finish an interrupted restart
  ansible.builtin.include_role:
    name: pg_local_cache.lifecycle.restart
  vars:
    restart_only_finish: true
  when:
    - preflight_lock.interrupted_restart
    - preflight_goal != "tables"
    - not ansible_check_mode

- name: Observe the server and plan
  pg_local_cache.lifecycle.plan:
    server: "{{ preflight_declared.server }}"
    goal: "{{ preflight_goal }}"
    build: "{{ preflight_declared.build }}"
    settings: "{{ preflight_declared.variables.settings }}"
    token: "{{ pg_local_cache_resp_token | default(omit) }}"
    tables: "{{ preflight_declared.variables.tables }}"
    exclusive: "{{ preflight_declared.variables.tables_exclusive }}"
    stores: "{{ preflight_declared.variables.kv_stores }}"
    compiles_here: "{{ not (preflight_declared.variables.build_host or preflight_declared.variables.artifact_dir) }}"
    pg_config: "{{ preflight_declared.variables.pg_config }}"
    install_packages: "{{ preflight_declared.variables.install_packages }}"
    restart: "{{ preflight_declared.variables.restart }}"
    allow_pending_changes: "{{ preflight_declared.variables.allow_pending_changes }}"
    leader_restart: "{{ preflight_declared.variables.patroni_leader_restart }}"
    allow_low_memory: "{{ preflight_declared.variables.allow_low_memory }}"
  register: preflight_plan
  # A refusal bears on the whole cluster, and is told after the judgement.
  failed_when: false

- name: Try what the restart depends on
  ansible.builtin.include_tasks: trials.yml
  when:
    - "'restart' in preflight_plan.steps | default([])"
    - preflight_declared.variables.pgbouncer_port is truthy or preflight_declared.variables.monitoring

- name: Judge each cluster as a whole
  pg_local_cache.lifecycle.fleet:
    step: judge
    goal: "{{ preflight_goal }}"
  run_once: true # noqa: run-once[task]
  register: preflight_fleet

- name: Refuse what is not ready
  ansible.builtin.include_tasks: refuse.yml
  when: inventory_hostname in preflight_fleet.refusals

- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ preflight_plan.description + preflight_fleet.notes.get(inventory_hostname, []) }}"
