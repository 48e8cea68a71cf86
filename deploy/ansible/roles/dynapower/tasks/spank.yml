---
- name: Check that there is a plugin, or its source
  ansible.builtin.assert:
    that: dynapower_spank_plugin != '' or dynapower_state == 'present'
    fail_msg: A node with only hooks has no source to build. Set dynapower_spank_plugin to a built plugin.
    quiet: true

- name: Copy the built plugin
  ansible.builtin.copy:
    src: "{{ dynapower_spank_plugin }}"
    dest: "{{ _dynapower_plugin }}"
    owner: root
    mode: "0644"
  when: dynapower_spank_plugin != ''

# Every time, since Slurm may have been upgraded. The same Slurm and source give the same file.
- name: Build the plugin
  when: dynapower_spank_plugin == '' and (_dynapower_node.has_programs or not ansible_check_mode)
  block:
    - name: Make a scratch folder for the plugin
      ansible.builtin.tempfile:
        state: directory
        prefix: dynapower-
      register: _dynapower_workshop
      changed_when: false
      check_mode: false

    - name: Compile the plugin against this node's Slurm
      ansible.builtin.command:
        argv: >-
          {{ ['make', '-C', _dynapower_share ~ '/slurm/spank', 'PLUGIN=' ~ _dynapower_workshop.path ~ '/plugin.so']
             + (['SLURM_PREFIX=' ~ dynapower_slurm_prefix] if dynapower_slurm_prefix else []) }}
      changed_when: false
      check_mode: false

    - name: Put the plugin in place
      ansible.builtin.copy:
        src: "{{ _dynapower_workshop.path }}/plugin.so"
        remote_src: true
        dest: "{{ _dynapower_plugin }}"
        owner: root
        mode: "0644"
  always:
    - name: Delete the plugin's scratch folder
      ansible.builtin.file:
        path: "{{ _dynapower_workshop.path }}"
        state: absent
      changed_when: false
      check_mode: false
      when: _dynapower_workshop.path is defined

- name: List the plugin, ahead of any for Pyxis
  ansible.builtin.lineinfile:
    path: "{{ dynapower_plugstack }}"
    regexp: ^\s*(optional|required)\s+\S*spank_dynapower\.so
    line: "{{ _dynapower_plugin_line }}"
    insertbefore: BOF
    create: true
    mode: "0644"
  when: dynapower_plugstack != ''
