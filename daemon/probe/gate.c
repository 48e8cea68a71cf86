#include "gate.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "clocks.h"

/* A longer one means that the job was suspended, and the gate's holder with it. */
#define LONGEST_NAP_NS (20 * MILLISECOND_NS)

static pid_t own_pid;
static atomic_bool is_shut, is_in_child;
static int holders_cancel_state, holders_errno;

void gate_claim_process(void) { own_pid = getpid(); }

void gate_note_fork(void) { is_in_child = true; }

bool gate_is_in_child(void) { return is_in_child; }

bool gate_enter(int64_t patience_ns) {
    /* A child that was made without fork's handlers still runs the exit handlers. */
    if (is_in_child || getpid() != own_pid)
        return false;
    int cancel_state, job_errno = errno;
    /* A thread that was cancelled inside would leave it shut. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (int64_t waited_ns = 0; atomic_exchange(&is_shut, true);) {
        if (waited_ns > patience_ns) {
            pthread_setcancelstate(cancel_state, NULL);
            errno = job_errno;
            return false;
        }
        int64_t before_ns = clock_ns(CLOCK_MONOTONIC);
        sleep_ns(MILLISECOND_NS / 4);
        int64_t nap_ns = clock_ns(CLOCK_MONOTONIC) - before_ns;
        waited_ns += nap_ns < LONGEST_NAP_NS ? nap_ns : LONGEST_NAP_NS;
    }
    holders_cancel_state = cancel_state;
    holders_errno = job_errno;
    return true;
}

void gate_leave(void) {
    int cancel_state = holders_cancel_state;
    errno = holders_errno;
    is_shut = false;
    pthread_setcancelstate(cancel_state, NULL);
}
