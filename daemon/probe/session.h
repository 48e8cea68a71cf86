/* Tracing, from its start until the probe stands down. Callers hold the gate. */
#ifndef DYNAPOWER_SESSION_H
#define DYNAPOWER_SESSION_H

#include "wire.h"

/* From inside cuInit. */
void session_start(void);

/* From the probe's thread: flushes and sends, or says why it does not. */
void session_tick(void);

/* Tells the daemon, if the probe has stood down. */
void session_say_why(void);

#endif
