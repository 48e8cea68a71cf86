/* Runs `dynapower-hook` from slurmstepd, as the job's user and under a deadline. */
#ifndef DYNAPOWER_HOOK_H
#define DYNAPOWER_HOOK_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct hook_call {
    const char *program, *verb;
    /* The daemon's, or NULL for the usual one. */
    const char *socket;
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    int group_count;
    /* Lists that end in NULL. They go to its standard input, so they cannot change what it runs. */
    char *const *facts, *const *command, *const *environment;
};

int64_t now_ms(void);

/* Leaves in `answer` the whole lines that it printed. Returns NULL, or what went wrong. */
const char *hook_run(const struct hook_call *call, int64_t deadline_ms, char *answer, size_t size);

#endif
