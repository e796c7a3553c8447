---
- name: Try what would otherwise fail only at the restart, or after it
  vars:
    # For the callback, which leaves a failure to be told with the other refusals.
    preflight_is_trial: true
  block:
    - name: Try PgBouncer
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.restart
        tasks_from: check.yml
      when: preflight_declared.variables.pgbouncer_port is truthy

    - name: Try monitoring
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.monitoring
        tasks_from: check.yml
        rolespec_validate: false
      # In check mode the playbook's own task does the same.
      when: preflight_declared.variables.monitoring and preflight_goal == "rollout" and not ansible_check_mode

  rescue:
    # Like the plan's own refusals, it bears on the whole cluster.
    - name: Keep the refusal for the judgement
      ansible.builtin.set_fact:
        preflight_trial: {msg: "{{ ansible_failed_result.msg }}"}
