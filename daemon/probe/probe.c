/* Loaded into a job by the CUDA driver. Reports its kernels to the daemon five times a second.
 * Whatever fails, the job runs on untraced. This file fits our thread into the job's life. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "channel.h"
#include "clocks.h"
#include "gate.h"
#include "report.h"
#include "session.h"
#include "status.h"
#include "tally.h"

#define TICK_NS (200 * MILLISECOND_NS)
#define FORKS_PATIENCE_NS SECOND_NS
#define EXITS_PATIENCE_NS (5 * SECOND_NS)

static atomic_bool is_exiting;
/* Not a thread-local flag: in a loaded library those can crash a job's leak checker. */
static _Atomic pthread_t forker_in_gate;

/* The thread must be out of CUPTI before CUPTI's own destructors run. */
static void before_exit(void) {
    if (atomic_exchange(&is_exiting, true) || !gate_enter(EXITS_PATIENCE_NS))
        return;
    session_say_why();
    gate_leave();
}

int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *in_library);

static void as_main_exits(void *unused) {
    (void)unused;
    before_exit();
}

/* CUPTI adds exit handlers as it goes, but exit runs its caller's thread destructors before any.
 * Another thread's would also run when it merely ends. */
static void precede_exit_handlers(void) {
    if (syscall(SYS_gettid) == getpid())
        __cxa_thread_atexit_impl(as_main_exits, NULL, &is_exiting);
}

/* Or the child would inherit whichever of CUPTI's and the loader's locks the thread holds. */
static void before_fork(void) {
    if (gate_enter(FORKS_PATIENCE_NS))
        forker_in_gate = pthread_self();
}

static void after_fork(void) {
    if (forker_in_gate == pthread_self()) {
        forker_in_gate = 0;
        gate_leave();
    }
}

/* The connection would otherwise outlive the process that it speaks for. */
static void after_fork_in_child(void) {
    gate_note_fork();
    if (forker_in_gate == pthread_self())
        channel_close();
    after_fork();
}

/* After main's pthread_exit, a process ends with its last thread, which must not wait for ours.
 * The ended main thread is still listed, but has no program. Neither check takes a descriptor. */
static bool is_last_thread(void) {
    struct stat threads;
    const nlink_t folders_own_links = 2, main_and_ours = 2;
    return access("/proc/self/exe", F_OK) && errno == ENOENT &&
           status_of_path("/proc/self/task", &threads) &&
           threads.st_nlink == folders_own_links + main_and_ours;
}

static void *keep_ticking(void *unused) {
    for (uint64_t tick = 1; !is_exiting && !is_last_thread(); tick++) {
        sleep_ns(TICK_NS);
        if (!gate_enter(TICK_NS))
            continue;
        /* Exit handlers run newest first, and CUDA's libraries add theirs as they go. None can be
         * removed, so ours is put in front ever more rarely. */
        if (!is_exiting && !(tick & (tick - 1)))
            atexit(before_exit);
        if (!is_exiting)
            session_tick();
        gate_leave();
    }
    return unused;
}

static bool start_thread(void) {
    pthread_t thread;
    return !pthread_create(&thread, NULL, keep_ticking, NULL) && !pthread_detach(thread);
}

static void start(void) {
    gate_claim_process();
    gate_enter(0);
    tally_open(); /* notes where the wall clock stands */
    tally_close();
    /* Tracing cannot always be switched off again, so it comes after whatever else can fail. */
    if (!atexit(before_exit) && !pthread_atfork(before_fork, after_fork, after_fork_in_child) &&
        start_thread()) {
        session_start();
        atexit(before_exit); /* in front of those that loading CUPTI has added */
        precede_exit_handlers();
    } else {
        report_reason(WIRE_REFUSED);
    }
    dlerror(); /* or the job would read our failed lookups as its own */
    gate_leave();
}

__attribute__((visibility("default"))) int InitializeInjection(void);

int InitializeInjection(void) {
    static atomic_flag has_run = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&has_run) || !report_configure())
        return 1;
    /* The job's signals are for the job's threads. Ours and CUPTI's inherit this mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    start();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return 1;
}
