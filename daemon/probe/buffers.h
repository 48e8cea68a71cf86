/* Lends CUPTI its buffers, and reads them into the tally when they come back. */
#ifndef DYNAPOWER_BUFFERS_H
#define DYNAPOWER_BUFFERS_H

#include <cupti.h>
#include <stdbool.h>

CUptiResult buffers_register(void);

/* From now on requests go to the profiler, and each buffer goes back to whoever lent it. */
CUptiResult buffers_register_profiler(CUpti_BuffersCallbackRequestFunc lend,
                                      CUpti_BuffersCallbackCompleteFunc read);

struct buffer_traffic {
    uint64_t callbacks, records;
    bool has_any_out;
    /* A buffer or a kind of record that is not ours: a tool was tracing before us. */
    bool has_seen_foreign;
};

/* The counts are since the last call. */
struct buffer_traffic buffers_take_traffic(void);

#endif
