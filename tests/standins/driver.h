/* What the stand-in driver offers the stand-in CUPTI and the test programs, besides state.h. */
#ifndef STANDIN_DRIVER_H
#define STANDIN_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "state.h"

/* The driver serves one copy of CUPTI at a time. False if it is serving another. */
bool standin_attach(const void *tool);
void standin_detach(void);

bool standin_is_busy(void);

/* So that a test program can act in the middle of a flush. */
extern atomic_int standin_flushes_begun, standin_flushes_ended;

static inline long knob(const char *name, long usual) {
    const char *text = getenv(name);
    return text ? atol(text) : usual;
}

static inline void insist(bool holds, const char *rule) {
    if (!holds) {
        fprintf(stderr, "stand-in: %s\n", rule);
        abort();
    }
}

#endif
