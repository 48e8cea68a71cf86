/* Hears of a profiler on the profiler's own thread, before its first call reaches CUPTI. */
#ifndef DYNAPOWER_HANDOVER_H
#define DYNAPOWER_HANDOVER_H

#include <stdbool.h>

/* What the profiler's call means for the kernel tracing that we switched on. */
enum claim { CLAIM_NOTHING, CLAIM_TRACING, CLAIM_TRACING_OFF };

enum watch {
    WATCH_COMPLETE,
    /* A profiler could arrive unheard. */
    WATCH_PARTIAL,
    /* A tool is loaded that traces without subscribing, and may have begun. */
    WATCH_TOO_LATE,
    /* The loader's tables may not be edited, so even a linked profiler would arrive unheard. */
    WATCH_REFUSED,
};

enum watch handover_watch(void (*yield)(enum claim));

#endif
