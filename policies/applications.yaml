# How to recognise an application and its phases; docs/phases.md explains each key. A site's own
# profile of the same name replaces one of these.
applications:
  # The kernels' names were checked against the symbols in conda-forge's CUDA build of GROMACS
  # 2026.3, and against versions of src/gromacs/{nbnxm,mdlib,ewald,hardware} from 2017 on. The
  # programs' names come from its CMake files. No GROMACS has been run on a GPU under DynaPower.
  - name: gromacs
    description: GROMACS molecular dynamics
    # `mdrun` is the stand-alone program of older releases. As a word of a command, it also
    # recognises a `gmx` that was built with a suffix of the site's own.
    programs: [gmx, gmx_mpi, gmx_d, gmx_mpi_d, mdrun, mdrun_mpi, mdrun_d, mdrun_mpi_d]
    phases:
      - name: initialization
        # Each mdrun tests its GPUs with an empty kernel, which has had these two names.
        starts_on: ["*dummy_kernel*", "*k_dummy_test*"]
      - name: main_loop
        # These run at every step, inside CUDA graphs too. cuFFT's kernels are left out, since
        # any program may run them and the PME kernels come on either side.
        kernels:
          - "*nbnx[nm]*kernel*"             # short-range forces and pruning, in CUDA and SYCL
          - "*pme*spline*spread*kernel*"    # these three are what a PME-only rank runs
          - "*pme_solve_kernel*"
          - "*pme_gather_kernel*"
          - "*gmx*leapfrog*kernel*"         # -update gpu
        # It outlasts pair searches, PME tuning and most checkpoints. After a longer pause, the
        # next step starts the phase again.
        ends_after: 3s
        while_busy: true
      - name: analysis
