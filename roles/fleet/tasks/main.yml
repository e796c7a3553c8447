---
- name: Prepare all hosts at once
  ansible.builtin.include_tasks: prepare.yml
  when: preflight_steps | intersect(['packages', 'install', 'rehearse', 'resp']) | length > 0

# Every host includes every round. Otherwise Ansible would run the rounds in the order of its results.
- name: Go through the clusters
  ansible.builtin.include_tasks: round.yml
  loop: "{{ range(preflight_fleet.rounds) | list }}"
  loop_control:
    loop_var: fleet_round_number
