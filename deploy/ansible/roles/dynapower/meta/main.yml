---
galaxy_info:
  role_name: dynapower
  namespace: dynapower
  author: The DynaPower project
  description: Installs, upgrades and removes DynaPower beside a site's own Slurm hooks.
  license: MIT
  min_ansible_version: "2.14"
dependencies: []
