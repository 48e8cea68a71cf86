---
- name: Make the folders of the wrappers and the plugin
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    mode: "0755"
  loop: "{{ _dynapower_slurm.folders }}"

# Each arrives by a rename, from a hidden name that no glob matches.
- name: Write the hooks
  ansible.builtin.template:
    src: hook.j2
    dest: "{{ item.path }}"
    owner: root
    mode: "0755"
  loop: "{{ _dynapower_slurm.files }}"
  loop_control:
    label: "{{ item.path }}"

- name: Delete hooks of ours that the site's scripts have put out of order
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ _dynapower_slurm.stale }}"

- name: Install the SPANK plugin
  ansible.builtin.include_tasks: spank.yml
  when: dynapower_spank | bool

# Those files are the whole cluster's, and only the site knows when every node is ready.
- name: Say what Slurm's own files lack
  ansible.builtin.debug:
    msg:
      - Once this role has run on every node, set these lines, and run `scontrol reconfigure`.
      - slurm.conf: "{{ _dynapower_slurm.lacking }}"
        plugstack.conf: "{{ [_dynapower_plugin_line] if _dynapower_slurm.lacks_plugin else [] }}"
  when: _dynapower_slurm.lacking != [] or _dynapower_slurm.lacks_plugin
