---
- name: Link the commands into /usr/local/bin
  ansible.builtin.file:
    src: "{{ item }}"
    dest: /usr/local/bin/{{ item | basename }}
    state: link
    follow: false
  loop: "{{ _dynapower_commands }}"

- name: Link the modulefile
  ansible.builtin.file:
    src: "{{ _dynapower_share }}/deploy/modulefiles/dynapower"
    dest: "{{ dynapower_modulefile_dir }}/dynapower"
    state: link
    follow: false
  when: dynapower_modulefile_dir != ''

- name: Have Apptainer mount the probe and the sockets
  ansible.builtin.blockinfile:
    path: "{{ dynapower_apptainer_dir }}/nvliblist.conf"
    marker: "# {mark} dynapower"
    block: |
      {{ _dynapower_prefix }}
      {{ _dynapower_socket | dirname }}
  when: dynapower_apptainer_dir != ''

- name: Have Enroot mount the probe and the sockets
  ansible.builtin.copy:
    src: "{{ _dynapower_share }}/deploy/containers/enroot/{{ item.path | basename }}"
    remote_src: true
    dest: "{{ dynapower_enroot_dir }}/{{ item.path }}"
    owner: root
    mode: "{{ item.mode }}"
  loop:
    - {path: mounts.d/50-dynapower.fstab, mode: "0644"}
    - {path: hooks.d/50-dynapower.sh, mode: "0755"}
  when: dynapower_enroot_dir != ''
