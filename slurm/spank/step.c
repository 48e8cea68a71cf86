#include "step.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hook.h"

#define DISABLED "/etc/dynapower/disabled"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
enum { HOOK_WITHIN_MS = 2800, ALL_WITHIN_MS = 3000, MOST_ANSWER_BYTES = 65536 };

static const char *program = "/opt/dynapower/bin/dynapower-hook", *daemon_socket;
/* Each step has a slurmstepd of its own on each node. */
static bool is_served, owes_summary;
static uint32_t tasks_ended;
static char answer[MOST_ANSWER_BYTES];

static char *after(const char *prefix, char *text) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

void step_configure(int count, char **words) {
    for (int i = 0; i < count; i++) {
        if (after("hook=/", words[i]))
            program = after("hook=", words[i]);
        else if (after("socket=/", words[i]))
            daemon_socket = after("socket=", words[i]);
        else
            slurm_info("dynapower: ignoring %s in plugstack.conf: use hook=/PATH or socket=/PATH",
                       words[i]);
    }
}

static bool job_has(spank_t spank, const char *variable) {
    char start[2] = "";
    spank_err_t result = spank_getenv(spank, variable, start, sizeof start);
    return result == ESPANK_NOSPACE || (result == ESPANK_SUCCESS && start[0]);
}

/* slurmstepd's standard error is the first task's. A stalled srun may have left it full. */
static void tell_owner(const char *text, int64_t deadline_ms) {
    char line[PIPE_BUF];
    int length = snprintf(line, sizeof line, "%.*s\n", (int)sizeof line - 2, text);
    for (int i = 0; i < length - 1; i++)
        if ((unsigned char)line[i] < ' ' || line[i] == '\177')
            line[i] = '?';
    struct pollfd waiting = {.fd = STDERR_FILENO, .events = POLLOUT};
    int64_t left_ms = deadline_ms - now_ms();
    if (poll(&waiting, 1, left_ms > 0 ? (int)left_ms : 0) == 1 && waiting.revents == POLLOUT &&
        write(STDERR_FILENO, line, (size_t)length) < 0)
        slurm_debug("dynapower: the job's output is closed");
}

/* The name's length, if the text has a variable's name and then `end`. */
static size_t name_before(char end, const char *text) {
    size_t length = strspn(text, NAME_LETTERS);
    return text[length] == end ? length : 0;
}

/* The lines are those of a task prolog. They come from a process of the user's, so they reach only
 * what is the user's anyway. */
static void obey(spank_t spank, char *line, int64_t deadline_ms) {
    char *rest;
    size_t length;
    if ((rest = after("export ", line)) && (length = name_before('=', rest))) {
        rest[length] = '\0';
        spank_setenv(spank, rest, rest + length + 1, 1);
    } else if ((rest = after("unset ", line)) && name_before('\0', rest)) {
        spank_unsetenv(spank, rest);
    } else if ((rest = after("print ", line))) {
        tell_owner(rest, deadline_ms);
    } else if (strcmp(line, "summary") == 0) {
        owes_summary = true;
    }
}

static void ask_hook(spank_t spank, const char *verb) {
    struct hook_call call = {.program = program, .verb = verb, .socket = daemon_socket};
    uint32_t job, step, node;
    char facts[3][32], **command, **environment;
    int word_count;
    int64_t start_ms = now_ms();
    if (access(DISABLED, F_OK) == 0 || spank_get_item(spank, S_JOB_UID, &call.uid) ||
        spank_get_item(spank, S_JOB_GID, &call.gid) ||
        spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &call.groups, &call.group_count) ||
        spank_get_item(spank, S_JOB_ID, &job) || spank_get_item(spank, S_JOB_STEPID, &step) ||
        spank_get_item(spank, S_JOB_NODEID, &node) ||
        spank_get_item(spank, S_JOB_ARGV, &word_count, &command) ||
        spank_get_item(spank, S_JOB_ENV, &environment))
        return;
    /* In a heterogeneous job, SLURM_JOB_ID can be the first component's. */
    snprintf(facts[0], sizeof facts[0], "job=%" PRIu32, job);
    snprintf(facts[1], sizeof facts[1], "step=%" PRIu32, step);
    snprintf(facts[2], sizeof facts[2], "node=%" PRIu32, node);
    call.facts = (char *[]){facts[0], facts[1], facts[2], NULL};
    call.command = word_count > 0 ? command : NULL;
    call.environment = environment;

    const char *problem = hook_run(&call, start_ms + HOOK_WITHIN_MS, answer, sizeof answer);
    /* Not slurm_error, which would go into the job's output. */
    if (problem)
        slurm_info("dynapower: %s %s", program, problem);
    for (char *line = answer, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        obey(spank, line, start_ms + ALL_WITHIN_MS);
    }
}

void step_start(spank_t spank) {
    /* The last is from a job that submitted this one, whose probe must be taken out. */
    is_served = job_has(spank, "SLURM_JOB_GPUS") || job_has(spank, "SLURM_STEP_GPUS") ||
                job_has(spank, "DYNAPOWER_JOB");
    if (is_served)
        ask_hook(spank, "step-start");
}

void step_start_task(spank_t spank) {
    int task;
    /* Slurm shows `srun --gpu-freq` no sooner than this. */
    if (is_served && job_has(spank, "SLURMD_TRES_FREQ") &&
        spank_get_item(spank, S_TASK_ID, &task) == ESPANK_SUCCESS && task == 0)
        ask_hook(spank, "step-clocks");
}

void step_end_task(spank_t spank) {
    uint32_t task_count;
    if (owes_summary && !spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &task_count) &&
        ++tasks_ended == task_count)
        ask_hook(spank, "step-end");
}
