#include "hook.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KEPT_PRIVILEGES = 126, CANNOT_START = 127 };
/* A killed process that is stuck on a dead mount is left for slurmstepd to collect. */
enum { COLLECT_WITHIN_MS = 100 };
enum { NO_GROUP = 65534 };

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Each text is a letter for its list, itself and a NUL. */
static void write_list(FILE *file, char letter, char *const *texts) {
    for (; texts && *texts; texts++)
        fprintf(file, "%c%s%c", letter, *texts, '\0');
}

/* A file in memory, which unlike a pipe takes any amount without a reader. */
static FILE *input_for(const struct hook_call *call) {
    int descriptor = memfd_create("dynapower", MFD_CLOEXEC);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!file) {
        if (descriptor >= 0)
            close(descriptor);
        return NULL;
    }
    write_list(file, 'F', call->facts);
    write_list(file, 'C', call->command);
    write_list(file, 'E', call->environment);
    if (fflush(file) == 0 && !ferror(file) && lseek(descriptor, 0, SEEK_SET) == 0)
        return file;
    fclose(file);
    return NULL;
}

/* The user's groups, and then their own gid. */
static gid_t *all_groups(const struct hook_call *call) {
    gid_t *groups = calloc((size_t)call->group_count + 1, sizeof *groups);
    for (int i = 0; groups && i <= call->group_count; i++)
        groups[i] = i < call->group_count ? call->groups[i] : call->gid;
    return groups;
}

static bool become_user(const struct hook_call *call, const gid_t *groups) {
    /* In user_init only the effective ids are the user's. In a task, all are already. */
    if (getuid() == 0 && (seteuid(0) || setgroups((size_t)call->group_count + 1, groups)))
        return false;
    /* Outside a task, the hook is outside the job's limits too. Under a gid that is not theirs, the
     * user cannot attach a debugger to it, and so start a process there that outlives the job. */
    gid_t other = call->gid == NO_GROUP ? NO_GROUP - 1 : NO_GROUP;
    if (setresgid(other, other, other) && setresgid(call->gid, call->gid, call->gid))
        return false;
    return !setresuid(call->uid, call->uid, call->uid) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

static bool keep_only(int input, int output, long descriptor_limit) {
    /* Any of the three could be 0, 1 or 2 itself. */
    int kept[] = {input, output, open("/dev/null", O_WRONLY)};
    for (int i = 0; i < 3; i++)
        kept[i] = fcntl(kept[i], F_DUPFD, 3);
    for (int i = 0; i < 3; i++)
        if (dup2(kept[i], i) < 0)
            return false;
#ifdef SYS_close_range
    if (syscall(SYS_close_range, 3, ~0U, 0) == 0)
        return true;
#endif
    for (int descriptor = 3; descriptor < descriptor_limit; descriptor++)
        close(descriptor);
    return true;
}

static void reset_signals(void) {
    sigset_t none;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Not posix_spawn, whose caller waits for an exec that a dead mount would hold up. */
static pid_t start(const struct hook_call *call, int input, int output) {
    char socket[PATH_MAX];
    snprintf(socket, sizeof socket, "DYNAPOWER_SOCKET=%s", call->socket ? call->socket : "");
    char *environment[] = {"PATH=/usr/bin:/bin", "PYTHONNOUSERSITE=1", "PYTHONUTF8=1", socket, 0};
    char *arguments[] = {(char *)call->program, (char *)call->verb, NULL};
    long descriptor_limit = sysconf(_SC_OPEN_MAX);

    gid_t *groups = all_groups(call);
    pid_t child = groups ? fork() : -1;
    if (child != 0) {
        free(groups);
        return child;
    }
    /* slurmstepd has threads, so nothing from here on may allocate or lock. */
    if (setsid() < 0 || chdir("/") || !keep_only(input, output, descriptor_limit))
        _exit(CANNOT_START);
    if (!become_user(call, groups))
        _exit(KEPT_PRIVILEGES);
    reset_signals();
    execve(call->program, arguments, environment);
    _exit(CANNOT_START);
}

static const char *listen_to(int output, int64_t deadline_ms, char *answer, size_t size) {
    const char *problem = NULL;
    size_t length = 0;
    for (bool has_ended = false; !has_ended && !problem;) {
        struct pollfd waiting = {.fd = output, .events = POLLIN};
        int64_t left_ms = deadline_ms - now_ms();
        if (left_ms <= 0) {
            problem = "did not finish in time";
        } else if (length == size - 1) {
            problem = "printed too much";
            length = 0;
        } else if (poll(&waiting, 1, (int)left_ms) > 0) {
            ssize_t count = read(output, answer + length, size - 1 - length);
            length += count > 0 ? (size_t)count : 0;
            has_ended = count == 0 || (count < 0 && errno != EINTR);
        }
    }
    length = strnlen(answer, length);
    while (length && answer[length - 1] != '\n')
        length--;
    answer[length] = '\0';
    return problem;
}

/* Its exit status, or -1. It is killed before it is collected, while its id is still its own. */
static int finish(pid_t child) {
    int status;
    kill(child, SIGKILL);
    kill(-child, SIGKILL);
    for (int64_t end_ms = now_ms() + COLLECT_WITHIN_MS; now_ms() < end_ms; poll(NULL, 0, 1)) {
        pid_t collected = waitpid(child, &status, WNOHANG);
        if (collected != 0)
            return collected == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    }
    return -1;
}

const char *hook_run(const struct hook_call *call, int64_t deadline_ms, char *answer, size_t size) {
    const char *problem = "was not started, for want of memory, descriptors or processes";
    int ends[2];
    answer[0] = '\0';
    FILE *input = input_for(call);
    if (!input)
        return problem;
    if (pipe2(ends, O_CLOEXEC) == 0) {
        pid_t child = start(call, fileno(input), ends[1]);
        close(ends[1]);
        if (child > 0) {
            problem = listen_to(ends[0], deadline_ms, answer, size);
            int status = finish(child);
            if (status == CANNOT_START)
                problem = "cannot be run by the job's user. Check hook= in plugstack.conf";
            else if (status == KEPT_PRIVILEGES)
                problem = "was not started, since the job's user could not be taken on";
            else if (status > 0)
                problem = "failed. Run `dynapower doctor`";
        }
        close(ends[0]);
    }
    fclose(input);
    return problem;
}
