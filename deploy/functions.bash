# shellcheck shell=bash
# A command cannot set the variables of the shell that ran it. So under bash the module puts these
# functions in front of two commands, and a program that the script runs directly gets the probe.

__dynapower() {
    local __code __status=0
    { __code=$(DYNAPOWER_SHELL_FD=3 command "$@" 3>&1 >&4 4>&-) || __status=$?; } 4>&1
    eval "$__code"
    return "$__status"
}

dynapower-init() { __dynapower dynapower-init "$@"; }
dynapower-cleanup() { __dynapower dynapower-cleanup "$@"; }

# `set -a` would export them, and a bash that runs as sh complains of such names.
export -fn __dynapower dynapower-init dynapower-cleanup
