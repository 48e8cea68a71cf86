#include "session.h"

#include <stdatomic.h>

#include "buffers.h"
#include "clocks.h"
#include "faults.h"
#include "gate.h"
#include "handover.h"
#include "nvidia.h"
#include "report.h"

/* The plain KERNEL kind would make the GPU run one kernel at a time. */
#define KIND CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
#define POOL_LIMIT CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT
/* Of 3 MB and 100,000 kernels each. CUPTI's own limit lets it take 800 MB of the job's GPU. */
#define MOST_GPU_BUFFERS 16
#define MOST_SILENT_TICKS 10
#define PROFILERS_PATIENCE_NS (5 * SECOND_NS)

/* Atomic, since a profiler that finds the gate stuck goes on without it. */
static _Atomic enum wire_reason reason;
static atomic_bool owns_tracing;
static atomic_size_t pool_limit_found;
static enum watch watch;
static bool waits_for_init;

static void set_pool_limit(size_t limit) {
    nvidia.set_attribute(POOL_LIMIT, &(size_t){sizeof limit}, &limit);
}

static void switch_on(void) {
    size_t limit = 0;
    if (!nvidia.get_attribute(POOL_LIMIT, &(size_t){sizeof limit}, &limit) &&
        limit > MOST_GPU_BUFFERS) {
        pool_limit_found = limit;
        set_pool_limit(MOST_GPU_BUFFERS);
    }
    owns_tracing = !buffers_register() && !nvidia.enable(KIND);
    if (!owns_tracing)
        reason = WIRE_REFUSED;
}

static void switch_off(bool is_needed) {
    if ((is_needed || faults_allow_disabling()) && atomic_exchange(&owns_tracing, false))
        nvidia.disable(KIND);
}

/* CUPTI is no longer ours to change. */
static void let_go(enum wire_reason why) {
    owns_tracing = false;
    pool_limit_found = 0;
    reason = why;
}

static void yield_to_profiler(enum claim claim) {
    bool has_yielded = reason == WIRE_OTHER_TOOL && !pool_limit_found;
    if (gate_is_in_child() || (has_yielded && (claim == CLAIM_NOTHING || !owns_tracing)))
        return;
    bool holds_gate = gate_enter(PROFILERS_PATIENCE_NS);
    if (claim == CLAIM_TRACING)
        owns_tracing = false;
    switch_off(claim == CLAIM_TRACING_OFF);
    size_t limit = atomic_exchange(&pool_limit_found, 0);
    if (limit)
        set_pool_limit(limit);
    reason = WIRE_OTHER_TOOL;
    if (holds_gate) {
        session_say_why();
        gate_leave();
    }
}

static void start_if_safe(bool is_inside_init) {
    enum mps_verdict verdict = faults_under_mps(is_inside_init);
    waits_for_init = verdict == MPS_PENDING;
    if (verdict == MPS_SAFE)
        switch_on();
    else if (verdict == MPS_UNSAFE)
        reason = WIRE_MPS;
}

void session_start(void) {
    reason = nvidia_load();
    if (reason == WIRE_TRACING && (watch = handover_watch(yield_to_profiler)) == WATCH_TOO_LATE)
        reason = WIRE_OTHER_TOOL;
    if (watch == WATCH_REFUSED)
        reason = WIRE_REFUSED;
    if (reason == WIRE_TRACING)
        start_if_safe(true);
    session_say_why();
}

static void flush(void) {
    static int silent_ticks;
    /* A buffer that stays out may hold a long kernel, or have gone to a profiler unheard. */
    if (watch == WATCH_PARTIAL || silent_ticks == MOST_SILENT_TICKS) {
        silent_ticks = 0;
        if (nvidia_ask_for_tools() == WIRE_OTHER_TOOL) {
            let_go(WIRE_OTHER_TOOL);
            return;
        }
    }
    int64_t before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    CUptiResult result = nvidia.flush_all(0);
    int64_t cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
    struct buffer_traffic traffic = buffers_take_traffic();
    silent_ticks = traffic.has_any_out && !traffic.callbacks ? silent_ticks + 1 : 0;
    if (result != CUPTI_SUCCESS) { /* it has finalised itself, and any call would start it again */
        let_go(WIRE_CUPTI_STOPPED);
    } else if (traffic.has_seen_foreign) {
        let_go(WIRE_OTHER_TOOL);
    } else if (faults_show_runaway(cost_ns, traffic.records)) {
        switch_off(false);
        reason = WIRE_TOO_COSTLY;
    }
}

void session_tick(void) {
    /* Its calls would not be heard, and the likely use of it is to profile. */
    if (reason == WIRE_TRACING && nvidia_has_second_cupti()) {
        switch_off(false);
        reason = WIRE_OTHER_TOOL;
    }
    if (reason == WIRE_TRACING && waits_for_init)
        start_if_safe(false);
    else if (reason == WIRE_TRACING)
        flush();
    if (reason == WIRE_TRACING)
        report_batches();
    session_say_why();
}

void session_say_why(void) {
    if (reason != WIRE_TRACING)
        report_reason(reason);
}
