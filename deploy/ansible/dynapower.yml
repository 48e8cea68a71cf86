---
# ansible-playbook -i INVENTORY dynapower.yml. docs/rollout.md describes the variables.
- name: Roll DynaPower out
  hosts: "{{ dynapower_hosts | default('all') }}"
  become: true
  gather_facts: false
  roles:
    - dynapower
