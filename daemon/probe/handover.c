#include "handover.h"

#include "buffers.h"
#include "loader.h"
#include "nvidia.h"

enum { SUBSCRIBE, SUBSCRIBE_V2, REGISTER, ENABLE, DISABLE, ATTRIBUTE, TIMESTAMPS, FINALIZE, CALLS };
#define ORIGINAL(call, function) ((__typeof__(function) *)calls[call].original)

static struct redirection calls[CALLS];
static void (*yield)(enum claim);

static CUptiResult subscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc call, void *data) {
    yield(CLAIM_NOTHING);
    return nvidia.subscribe(handle, call, data);
}

static CUptiResult subscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc call, void *data,
                                CUpti_SubscriberParams *parameters) {
    yield(CLAIM_NOTHING);
    return ORIGINAL(SUBSCRIBE_V2, cuptiSubscribe_v2)(handle, call, data, parameters);
}

static CUptiResult register_callbacks(CUpti_BuffersCallbackRequestFunc lend,
                                      CUpti_BuffersCallbackCompleteFunc read) {
    yield(CLAIM_NOTHING);
    return buffers_register_profiler(lend, read);
}

static CUptiResult enable(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL) /* the two kinds exclude each other */
        yield(CLAIM_TRACING_OFF);
    else
        yield(kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? CLAIM_TRACING : CLAIM_NOTHING);
    return nvidia.enable(kind);
}

static CUptiResult disable(CUpti_ActivityKind kind) {
    yield(kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? CLAIM_TRACING : CLAIM_NOTHING);
    return nvidia.disable(kind);
}

static CUptiResult set_attribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
    /* Switching these on in the middle of tracing is undefined. */
    bool wants_thread_buffers = attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER &&
                                value && *(const uint8_t *)value;
    yield(wants_thread_buffers ? CLAIM_TRACING_OFF : CLAIM_NOTHING);
    return nvidia.set_attribute(attribute, size, value);
}

static CUptiResult register_timestamps(CUpti_TimestampCallbackFunc timestamp) {
    yield(CLAIM_NOTHING);
    return ORIGINAL(TIMESTAMPS, cuptiActivityRegisterTimestampCallback)(timestamp);
}

static CUptiResult finalize(void) {
    yield(CLAIM_TRACING);
    return ORIGINAL(FINALIZE, cuptiFinalize)();
}

#define REPLACE(function, ours) {.name = #function, .replacement = (void *)ours}

static struct redirection calls[CALLS] = {
    [SUBSCRIBE] = REPLACE(cuptiSubscribe, subscribe),
    [SUBSCRIBE_V2] = REPLACE(cuptiSubscribe_v2, subscribe_v2),
    [REGISTER] = REPLACE(cuptiActivityRegisterCallbacks, register_callbacks),
    [ENABLE] = REPLACE(cuptiActivityEnable, enable),
    [DISABLE] = REPLACE(cuptiActivityDisable, disable),
    [ATTRIBUTE] = REPLACE(cuptiActivitySetAttribute, set_attribute),
    [TIMESTAMPS] = REPLACE(cuptiActivityRegisterTimestampCallback, register_timestamps),
    [FINALIZE] = REPLACE(cuptiFinalize, finalize),
};

enum watch handover_watch(void (*on_arrival)(enum claim)) {
    yield = on_arrival;
    bool is_redirected = loader_redirect(nvidia.cupti, calls, CALLS);
    bool has_subscriber = calls[SUBSCRIBE].is_imported || calls[SUBSCRIBE_V2].is_imported;
    if (calls[REGISTER].is_imported && !has_subscriber)
        return WATCH_TOO_LATE;
    if (!is_redirected)
        return WATCH_REFUSED;
    /* If nothing links to the job's libcupti, someone opened it, and may have kept pointers. */
    bool may_be_bypassed = nvidia.is_jobs_cupti && !has_subscriber;
    return may_be_bypassed ? WATCH_PARTIAL : WATCH_COMPLETE;
}
