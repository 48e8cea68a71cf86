# An example to copy into /etc/dynapower/policies.d. Its limits are placeholders: none of them has
# been measured. A fixed limit makes no promise about slowdown, so the main loop has a budget.
policies:
  - name: gromacs
    description: GROMACS, at most 5% slower in its main loop
    # Any job that runs gmx or gmx_mpi gets this policy, unless it names another. The application's
    # profile says how each phase is recognised, so a name and a rule are enough.
    application: gromacs
    phases:
      # Reading the input and setting up. The GPU is nearly idle.
      - name: initialization
        power_limit: 60%
      # The MD steps. For a fixed limit, write power_limit here instead.
      - name: main_loop
        max_slowdown: 5%
      # From the last step until the job ends, another mdrun starts or another program takes the GPU.
      - name: analysis
        power_limit: 60%
