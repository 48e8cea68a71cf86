/* Stands in for libcupti.so.13. It aborts on what would crash, hang or slow a real job. */
#include <cupti.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "state.h"

#define MOST_BUFFERS 4096
/* Records grow from version to version, so a reader must not step by the size that it knows. */
#define RECORD_BYTES (sizeof(CUpti_ActivityKernel9) + 40)

struct buffer {
    uint8_t *bytes;
    size_t size, used;
    double finished_s;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static struct buffer buffers[MOST_BUFFERS];
static size_t oldest, newest, dropped;
static bool has_subscriber;
static pid_t owner;
static __thread bool is_in_callback;

static void insist(bool holds, const char *rule) {
    if (!holds) {
        fprintf(stderr, "stand-in CUPTI: %s\n", rule);
        abort();
    }
}

static volatile struct node *this_node(void) {
    static volatile struct node *node;
    return node ? node : (node = open_node());
}

/* A buffer with an unfinished kernel in it is held back. */
static void deliver(bool even_part_filled, bool even_unfinished) {
    for (;;) {
        pthread_mutex_lock(&lock);
        struct buffer ready = buffers[oldest % MOST_BUFFERS];
        bool is_due = oldest < newest && (even_part_filled || oldest + 1 < newest) &&
                      (even_unfinished || ready.finished_s <= wall_s());
        oldest += is_due;
        pthread_mutex_unlock(&lock);
        if (!is_due)
            return;
        is_in_callback = true;
        complete(NULL, 0, ready.bytes, ready.size, ready.used);
        is_in_callback = false;
    }
}

static struct buffer *buffer_with_room(void) {
    struct buffer *last = &buffers[(newest - 1) % MOST_BUFFERS];
    if (oldest < newest && last->used + RECORD_BYTES <= last->size)
        return last;
    if (newest - oldest == MOST_BUFFERS)
        return NULL;
    last = &buffers[newest++ % MOST_BUFFERS];
    size_t most_records;
    request(&last->bytes, &last->size, &most_records);
    insist(last->bytes && last->size >= RECORD_BYTES, "a buffer request was declined");
    insist((uintptr_t)last->bytes % 8 == 0, "a buffer is not aligned");
    last->used = 0;
    return last;
}

static void record(const struct launch *launch) {
    pthread_mutex_lock(&lock);
    struct buffer *buffer = request ? buffer_with_room() : NULL;
    dropped += !buffer;
    bool has_filled_one = buffer && !buffer->used;
    if (buffer) {
        CUpti_ActivityKernel9 *kernel = memset(buffer->bytes + buffer->used, 0, RECORD_BYTES);
        kernel->kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        kernel->name = launch->name;
        kernel->deviceId = launch->device;
        kernel->start = (uint64_t)(launch->start_s * 1e9);
        kernel->end = (uint64_t)(launch->end_s * 1e9);
        memcpy(&kernel->gridX, launch->grid, sizeof launch->grid);
        memcpy(&kernel->blockX, launch->block, sizeof launch->block);
        buffer->used += RECORD_BYTES;
        buffer->finished_s = launch->end_s;
    }
    pthread_mutex_unlock(&lock);
    if (has_filled_one)
        deliver(false, false);
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    *version = this_node()->cupti_version ? this_node()->cupti_version : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    (void)callback, (void)data;
    if (has_subscriber || this_node()->has_profiler)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    has_subscriber = true;
    *handle = (CUpti_SubscriberHandle)&has_subscriber;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    if (!has_subscriber || handle != (CUpti_SubscriberHandle)&has_subscriber)
        return CUPTI_ERROR_INVALID_PARAMETER;
    has_subscriber = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
    insist(!this_node()->has_profiler, "the profiler's records were taken from it");
    if (!on_request || !on_complete)
        return CUPTI_ERROR_INVALID_PARAMETER;
    request = on_request;
    complete = on_complete;
    owner = getpid();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    insist(kind != CUPTI_ACTIVITY_KIND_KERNEL, "this kind runs one kernel at a time");
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        standin_trace(record);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    if (!complete)
        return CUPTI_ERROR_INVALID_OPERATION;
    insist(!is_in_callback, "a flush from a buffer callback deadlocks");
    insist(getpid() == owner, "a flush in a forked child hangs");
    deliver(true, flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, CUpti_Activity **record) {
    if (!buffer || !record)
        return CUPTI_ERROR_INVALID_PARAMETER;
    uint8_t *next = *record ? (uint8_t *)*record + RECORD_BYTES : buffer;
    if (next + RECORD_BYTES > buffer + valid)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    (void)context, (void)stream;
    pthread_mutex_lock(&lock);
    *count = dropped;
    dropped = 0;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}
