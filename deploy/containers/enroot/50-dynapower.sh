#!/bin/sh
# For /etc/enroot/hooks.d: carries the probe's variables into `enroot start`, which passes none on.
# A file in environ.d would set each one that Pyxis withholds to nothing, over the task's own value.
# A hook that fails stops the container.
trap 'exit 0' EXIT

case ${CUDA_INJECTION64_PATH-} in
*/libdynapower_probe.so) ;;
*) exit ;;
esac
# The image, or --env, names another tool.
grep -qs '^CUDA_INJECTION64_PATH=' "$ENROOT_ENVIRON" && exit

for name in CUDA_INJECTION64_PATH DYNAPOWER_PROBE_SOCKET DYNAPOWER_JOB DYNAPOWER_CUPTI_PATH; do
    if value=$(printenv "$name"); then
        printf '%s=%s\n' "$name" "$value"
    fi
done >>"$ENROOT_ENVIRON"
