/* A profiler that a program loads, such as torch.profiler. It aborts on any disturbance.
 *
 * With -DBY_POINTER it opens libcupti itself and keeps dlsym's pointers. Like NVIDIA's samples, it
 * then frees whichever buffer it is given. With -DUNSUBSCRIBED it never subscribes. */
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "driver.h"

/* The probe's own size, so that size cannot tell the two apart. */
#define BUFFER_BYTES (64 * 1024)
#define MOST_BUFFERS 4096
#define MUST(function, ...) insist(!CALL(function)(__VA_ARGS__), #function " failed")

#ifdef BY_POINTER
#define CALLS(each)                                                                                \
    each(cuptiSubscribe) each(cuptiUnsubscribe) each(cuptiActivityRegisterCallbacks)               \
    each(cuptiActivityEnable) each(cuptiActivityDisable) each(cuptiActivityFlushAll)               \
    each(cuptiActivityGetNextRecord) each(cuptiActivityGetAttribute)                               \
    each(cuptiActivitySetAttribute) each(cuptiFinalize)
#define CALL(function) kept_##function
#define DECLARE(function) static __typeof__(function) *CALL(function);
#define FIND(function) CALL(function) = dlsym(cupti, #function);
CALLS(DECLARE)
__attribute__((constructor)) static void find_calls(void) {
    void *cupti = dlopen("libcupti.so.13", RTLD_LAZY);
    CALLS(FIND)
}
#else
#define CALL(function) function
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *lent[MOST_BUFFERS];
static size_t lent_count;
static long profiled;
static int flushes_before;
static CUpti_ActivityKind kind;

static void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
    pthread_mutex_lock(&lock);
    insist(lent_count < MOST_BUFFERS, "the profiler has lent too many buffers");
    *buffer = lent[lent_count++] = malloc(BUFFER_BYTES);
    pthread_mutex_unlock(&lock);
    *size = BUFFER_BYTES, *most_records = 0;
}

static void read_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                      size_t valid) {
    (void)context, (void)stream, (void)size;
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < lent_count && lent[i] != buffer)
        i++;
    insist(i < lent_count || knob("PROFILER_IS_UNHEARD", 0), "the profiler got a foreign buffer");
    if (i < lent_count)
        lent[i] = lent[--lent_count];
    CUpti_Activity *record = NULL;
    while (CALL(cuptiActivityGetNextRecord)(buffer, valid, &record) == CUPTI_SUCCESS)
        profiled += !strcmp(((CUpti_ActivityKernel9 *)record)->name, "profiled");
    pthread_mutex_unlock(&lock);
    free(buffer);
}

#ifdef UNSUBSCRIBED
static void subscribe(void) {}
static void unsubscribe(void) {}
#else
static CUpti_SubscriberHandle subscriber;
static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                   const void *about) {
    (void)data, (void)domain, (void)id, (void)about;
}
static void subscribe(void) { MUST(cuptiSubscribe, &subscriber, ignore, NULL); }
static void unsubscribe(void) { MUST(cuptiUnsubscribe, subscriber); }
#endif

void profiler_start(void) {
    subscribe();
    if (knob("PROFILER_THREAD_BUFFERS", 0))
        MUST(cuptiActivitySetAttribute, CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER,
             &(size_t){1}, &(uint8_t){1});
    kind = knob("PROFILER_SERIALISES", 0) ? CUPTI_ACTIVITY_KIND_KERNEL
                                          : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    MUST(cuptiActivityRegisterCallbacks, lend, read_back);
    MUST(cuptiActivityEnable, kind);
    if (knob("PROFILER_TRACES_CALLS", 0))
        MUST(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_DRIVER);
    flushes_before = standin_flushes_begun;
}

void profiler_stop(void) {
    /* A probe that did not hear it arrive may have had one flush under way. */
    insist(standin_flushes_begun - flushes_before <= knob("PROFILER_IS_UNHEARD", 0),
           "someone else flushed into the profiler");
    MUST(cuptiActivityDisable, kind);
    MUST(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    unsubscribe();
    pthread_mutex_lock(&lock);
    insist(!lent_count, "the profiler did not get its buffers back");
    printf("the profiler has seen %ld kernels\n", profiled);
    pthread_mutex_unlock(&lock);
}

void profiler_finalize(void) { insist(!CALL(cuptiFinalize)(), "cuptiFinalize failed"); }

void profiler_show_pool(void) {
    size_t limit;
    MUST(cuptiActivityGetAttribute, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT,
         &(size_t){sizeof limit}, &limit);
    printf("the pool's limit is %zu\n", limit);
}

#ifdef NEWER
int cuptiNewerCall(void);
void profiler_use_newer(void) { printf("the newer call gave %d\n", cuptiNewerCall()); }
#endif
