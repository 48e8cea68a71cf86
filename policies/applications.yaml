# How to recognise an application and its phases. A site's own profile of the same name replaces one.
applications:
  - name: gromacs
    programs: [gmx, gmx_mpi]
    phases:
      - name: initialization
      - name: main_loop
        kernels: ["*nbnx[nm]*"]
      - name: analysis
