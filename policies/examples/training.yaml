# An example to copy into /etc/dynapower/policies.d. Its figures are placeholders: none of them has
# been measured. A job asks for it with --power-policy=training.
policies:
  - name: training
    description: Model training, at most 5% slower while it trains and 10% while it evaluates
    progress: throughput
    # To give it to jobs that do not ask:
    # application: [torchrun, deepspeed]
    phases:
      # Loading the data and the weights, until the first backward pass.
      - name: setup
        power_limit: 70%
      - name: train
        # Kernels that only a backward pass or an optimizer runs.
        kernels:
          - "*backward*"              # PyTorch's own
          - "*wgrad*"                 # cuDNN's convolutions
          - "*dgrad*"
          - "*flash_bwd*"             # FlashAttention
          - "*multi_tensor_apply*"    # fused optimizers
        # Make this longer than the longest forward pass.
        ends_after: 20s
        # In a job that cannot be traced, all work on the GPU counts as training.
        while_busy: true
        max_slowdown: 5%
      # It has no kernels, so it starts when train ends: for validation, or a long checkpoint. To
      # start it at once, a program can call dynapower.phase("evaluate").
      - name: evaluate
        max_slowdown: 10%
