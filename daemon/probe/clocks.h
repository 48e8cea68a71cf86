#ifndef DYNAPOWER_CLOCKS_H
#define DYNAPOWER_CLOCKS_H

#include <stdint.h>
#include <time.h>

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* A relative sleep, which a step of the wall clock does not stretch. */
static inline void sleep_ns(int64_t span) {
    nanosleep(&(struct timespec){span / SECOND_NS, span % SECOND_NS}, NULL);
}

#endif
