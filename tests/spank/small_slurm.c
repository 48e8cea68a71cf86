/* As much of Slurm as the plugin calls. The process's own environment is the job's.
 *   small-slurm options          reads NAME=VALUE texts that end in NUL, and prints a line for each
 *   small-slurm step UID WORD... runs a step of two tasks, and prints the environment it leaves */
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slurm/spank.h>

static spank_context_t context;
static struct spank_option options[16];
static int option_count;
static uid_t user;
static gid_t groups[] = {4001, 4002};
static char *command[] = {"/opt/bin/gmx", "mdrun", "two\nlines", NULL};

#define LOGGER(name, stream)                                                                       \
    void name(const char *format, ...) {                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vfprintf(stream, format, arguments);                                                       \
        fputc('\n', stream);                                                                       \
        va_end(arguments);                                                                         \
    }
LOGGER(slurm_error, stdout)
LOGGER(slurm_info, stdout)
LOGGER(slurm_debug, stdout)

spank_context_t spank_context(void) { return context; }

spank_err_t spank_option_register(spank_t spank, struct spank_option *option) {
    options[option_count++] = *option;
    return 0;
}

spank_err_t spank_job_control_setenv(spank_t spank, const char *name, const char *value, int _) {
    printf("%s=%s\n", name, value);
    return 0;
}

spank_err_t spank_job_control_unsetenv(spank_t spank, const char *name) { return 0; }

spank_err_t spank_setenv(spank_t spank, const char *name, const char *value, int overwrite) {
    return setenv(name, value, overwrite);
}

spank_err_t spank_unsetenv(spank_t spank, const char *name) { return unsetenv(name); }

spank_err_t spank_getenv(spank_t spank, const char *name, char *value, int size) {
    if (!getenv(name))
        return ESPANK_ENV_NOEXIST;
    return snprintf(value, size, "%s", getenv(name)) < size ? 0 : ESPANK_NOSPACE;
}

spank_err_t spank_get_item(spank_t spank, spank_item_t item, ...) {
    va_list results;
    va_start(results, item);
    if (item == S_JOB_SUPPLEMENTARY_GIDS) {
        *va_arg(results, gid_t **) = groups;
        *va_arg(results, int *) = 2;
    } else if (item == S_JOB_ARGV) {
        *va_arg(results, int *) = 3;
        *va_arg(results, char ***) = command;
    } else if (item == S_JOB_ENV) {
        *va_arg(results, char ***) = environ;
    } else {
        uint32_t numbers[S_SLURM_VERSION] = {
            [S_JOB_UID] = user, [S_JOB_GID] = user, [S_JOB_ID] = 7, [S_JOB_LOCAL_TASK_COUNT] = 2};
        *va_arg(results, uint32_t *) = numbers[item];
    }
    va_end(results);
    return 0;
}

static int try_options(void) {
    char *text = NULL;
    size_t size = 0;
    context = S_CTX_LOCAL;
    slurm_spank_init(NULL, 0, NULL);
    while (getdelim(&text, &size, '\0', stdin) > 0) {
        /* A copy of just its size, so that a read past its end shows. */
        char *value = strdup(strchr(text, '=') + 1);
        *strchr(text, '=') = '\0';
        for (int i = 0; i < option_count; i++)
            if (strcmp(options[i].name, text) == 0 && options[i].cb(options[i].val, value, 0) == 0)
                slurm_spank_init_post_opt(NULL, 0, NULL);
        free(value);
    }
    free(text);
    return 0;
}

/* Like slurmstepd, it blocks signals, holds descriptors, and has only the user's effective ids. */
static int run_step(int count, char **words) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    dup2(open("/dev/zero", O_RDONLY), 200);
    context = S_CTX_REMOTE;
    int failures = slurm_spank_init(NULL, count, words);
    failures |= setegid(user) | seteuid(user);
    failures |= slurm_spank_user_init(NULL, count, words);
    failures |= seteuid(0) | setegid(0);
    for (int task = 0; task < 2; task++)
        failures |= slurm_spank_task_exit(NULL, count, words);
    for (char **variable = environ; *variable; variable++)
        printf("%s\n", *variable);
    return failures;
}

int main(int count, char **words) {
    if (strcmp(words[1], "options") == 0)
        return try_options();
    user = (uid_t)atoi(words[2]);
    return run_step(count - 3, words + 3);
}
