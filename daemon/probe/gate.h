/* Whoever calls CUPTI, the loader or the daemon for the probe holds the gate. A thread of the job
 * takes it to fork, exit or profile while the probe's thread is in none of them. */
#ifndef DYNAPOWER_GATE_H
#define DYNAPOWER_GATE_H

#include <stdbool.h>
#include <stdint.h>

void gate_claim_process(void);

/* A forked child inherits the probe's state and locks, but not its thread. It must use none. */
bool gate_is_in_child(void);
void gate_note_fork(void);

/* False if it stayed shut for that long: a job never waits without end. */
bool gate_enter(int64_t patience_ns);
void gate_leave(void);

#endif
