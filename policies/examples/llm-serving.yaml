# An example to copy into /etc/dynapower/policies.d. Its figures are placeholders: none of them has
# been measured. A job asks for it with --power-policy=llm-serving.
#
# Prefill and decode are not phases here. A server takes turns at them many times a second, and a
# limit cannot follow that. Decoding often draws less than the lowest limit, so the site's
# allow_clock_control may matter more than anything in this file.
policies:
  - name: llm-serving
    description: An LLM server, whose work on each request is at most 3% slower
    # Go by how long the kernels take, since the clients decide how many run.
    progress: latency
    # To give it to jobs that do not ask:
    # application: vllm
    phases:
      # Reading the weights, until the KV cache is first used.
      - name: loading
        power_limit: 70%
      - name: serving
        kernels:
          - "*reshape_and_cache*"    # vLLM writes the KV cache
          - "*concat_and_cache*"     # the same, with latent attention
          - "*paged_attention*"      # vLLM reads it
          - "*PagedKVCache*"         # FlashInfer reads it
        # A lull between requests is still serving. After a longer one, the GPU has no limit until
        # the next request.
        ends_after: 10min
        # In a job that cannot be traced, all work on the GPU counts as serving.
        while_busy: true
        max_slowdown: 3%
