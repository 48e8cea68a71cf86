---
- name: Say that the wheels would be installed
  ansible.builtin.debug:
    msg: "{{ dynapower_wheels }} would be installed and started. Its version has not checked the configuration."
  changed_when: true
  when: ansible_check_mode

- name: Install the wheels
  when: not ansible_check_mode
  block:
    - name: Make a scratch folder for the wheels
      ansible.builtin.tempfile:
        state: directory
        prefix: dynapower-
      register: _dynapower_scratch
      when: not dynapower_wheels_on_node | bool

    - name: Copy the wheels
      ansible.builtin.copy:
        src: "{{ dynapower_wheels }}/"
        dest: "{{ _dynapower_scratch.path }}"
        mode: "0600"
      diff: false
      when: not dynapower_wheels_on_node | bool

    - name: Run the installer
      ansible.builtin.command:
        argv: >-
          {{ ['sh', _dynapower_scratch.path | default(dynapower_wheels) ~ '/install', 'add', '--json']
             + (['--python', dynapower_python] if dynapower_python else []) }}
      register: _dynapower_added
      changed_when: _dynapower_added.rc == 0 and (_dynapower_added.stdout | from_json).changed
  always:
    - name: Delete the scratch folder
      ansible.builtin.file:
        path: "{{ _dynapower_scratch.path }}"
        state: absent
      when: _dynapower_scratch.path is defined
