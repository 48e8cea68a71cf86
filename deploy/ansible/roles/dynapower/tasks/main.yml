---
- name: Survey the installed versions
  ansible.builtin.command:
    argv: [python3, -I, "-", "{{ _dynapower_question | to_json }}"]
    stdin: "{{ lookup('ansible.builtin.file', 'survey_node.py') }}"
  vars:
    _dynapower_is_present: "{{ dynapower_state == 'present' }}"
    _dynapower_wheels: "{{ dynapower_wheels if _dynapower_is_present and not dynapower_version else '' }}"
    _dynapower_question:
      prefix: "{{ _dynapower_prefix }}"
      unit: "{{ _dynapower_unit }}"
      is_image: "{{ dynapower_image | bool }}"
      python: "{{ dynapower_python }}"
      version: "{{ dynapower_version | string if _dynapower_is_present else '' }}"
      wheels_on_node: "{{ _dynapower_wheels if dynapower_wheels_on_node | bool else '' }}"
      manifest_sha256: >-
        {{ lookup('ansible.builtin.file', _dynapower_wheels ~ '/manifest.json', rstrip=false) | hash('sha256')
           if _dynapower_wheels and not dynapower_wheels_on_node | bool else '' }}
  register: _dynapower_node_survey
  changed_when: false
  check_mode: false

- name: Survey the site's Slurm hooks
  ansible.builtin.command:
    argv: [python3, -I, "-", "{{ _dynapower_question | to_json }}"]
    stdin: "{{ lookup('ansible.builtin.file', 'survey_slurm.py') }}"
  vars:
    _dynapower_question:
      state: "{{ dynapower_state }}"
      prefix: "{{ _dynapower_prefix }}"
      mark: "{{ _dynapower_mark }}"
      is_image: "{{ dynapower_image | bool }}"
      conf: "{{ dynapower_slurm_conf }}"
      site_hooks: "{{ dynapower_site_hooks }}"
      has_spank: "{{ dynapower_spank | bool }}"
      plugin: "{{ _dynapower_plugin }}"
      plugstack: "{{ dynapower_plugstack }}"
  register: _dynapower_slurm_survey
  changed_when: false
  check_mode: false

- name: Bring the node to the state {{ dynapower_state }}
  ansible.builtin.include_tasks: "{{ dynapower_state }}.yml"
