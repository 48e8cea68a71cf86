/* What the daemon is told. Callers hold the gate. */
#ifndef DYNAPOWER_REPORT_H
#define DYNAPOWER_REPORT_H

#include <stdbool.h>

#include "wire.h"

/* False if the job was given no socket. */
bool report_configure(void);

void report_batches(void);

/* May be repeated: each daemon that comes up is told each reason once. */
void report_reason(enum wire_reason reason);

#endif
