/* Loaded into a job by the CUDA driver. Reports its kernels to the daemon five times a second.
 * Whatever fails, the job runs on untraced. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "channel.h"
#include "nvidia.h"
#include "tally.h"

#define SEND_EVERY_NS 200000000L
/* CUPTI holds a buffer back while it has an unfinished record, so small ones arrive sooner. */
#define BUFFER_BYTES (64 * 1024)
#define MOST_SPARE_BUFFERS 64

/* Later records only add fields at the end. */
typedef CUpti_ActivityKernel9 kernel_record;

static struct nvidia nvidia;
static pthread_mutex_t tally_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *spare_buffers[MOST_SPARE_BUFFERS];
static size_t spare_count;
static pthread_t sender;
static sem_t stop_sending;
static pid_t traced_pid;

static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = NULL;
    if (getpid() == traced_pid) { /* a forked child may have inherited a held lock */
        pthread_mutex_lock(&spare_lock);
        *buffer = spare_count ? spare_buffers[--spare_count] : NULL;
        pthread_mutex_unlock(&spare_lock);
    }
    if (!*buffer) /* never decline: that crashes CUPTI before 12.9 */
        *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static uint32_t volume(int32_t x, int32_t y, int32_t z) {
    uint64_t product = (uint64_t)(uint32_t)x * (uint32_t)y * (uint32_t)z;
    return product > UINT32_MAX ? UINT32_MAX : (uint32_t)product;
}

static void CUPTIAPI read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                                 size_t valid_bytes) {
    /* A buffer of another size was lent by a tool that had these callbacks before us. */
    if (getpid() != traced_pid || !buffer || size != BUFFER_BYTES)
        return;
    size_t dropped = 0;
    nvidia.dropped_records(context, stream, &dropped);

    pthread_mutex_lock(&tally_lock);
    if (dropped)
        tally_lose();
    CUpti_Activity *record = NULL;
    while (valid_bytes && nvidia.next_record(buffer, valid_bytes, &record) == CUPTI_SUCCESS) {
        if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            continue;
        const kernel_record *kernel = (const kernel_record *)record;
        tally_add(&(struct tally_record){
            .name = kernel->name,
            .device = kernel->deviceId,
            .blocks = volume(kernel->gridX, kernel->gridY, kernel->gridZ),
            .threads = volume(kernel->blockX, kernel->blockY, kernel->blockZ),
            .start_ns = kernel->start,
            .end_ns = kernel->end,
        });
    }
    pthread_mutex_unlock(&tally_lock);

    pthread_mutex_lock(&spare_lock);
    if (spare_count < MOST_SPARE_BUFFERS) {
        spare_buffers[spare_count++] = buffer;
        buffer = NULL;
    }
    pthread_mutex_unlock(&spare_lock);
    free(buffer);
}

/* CUDA may be called from our own thread, never from CUPTI's callbacks. */
static bool uuid_of(uint32_t ordinal, uint8_t *uuid) {
    static CUuuid uuids[TALLY_DEVICES];
    static bool is_known[TALLY_DEVICES];
    CUdevice device;
    if (!is_known[ordinal])
        is_known[ordinal] = nvidia.device_get(&device, (int)ordinal) == CUDA_SUCCESS &&
                            nvidia.device_uuid(&uuids[ordinal], device) == CUDA_SUCCESS;
    memcpy(uuid, uuids[ordinal].bytes, sizeof uuids[ordinal].bytes);
    return is_known[ordinal];
}

static void send_batches(void) {
    static struct wire_row rows[WIRE_MOST_ROWS];
    static bool was_unsent[TALLY_DEVICES];
    for (uint32_t device = 0; device < TALLY_DEVICES; device++) {
        struct wire_batch batch = {.header = wire_header(WIRE_BATCH)};
        size_t name_bytes;
        pthread_mutex_lock(&tally_lock);
        bool has_rows = tally_take(device, &batch, rows);
        const char *names = tally_names(&name_bytes);
        pthread_mutex_unlock(&tally_lock);
        if (!has_rows)
            continue;
        batch.lost += was_unsent[device];
        was_unsent[device] = !uuid_of(device, batch.uuid) ||
                             !channel_send_names(names, name_bytes) ||
                             !channel_send(&batch, sizeof batch, rows, batch.rows * sizeof *rows);
    }
    pthread_mutex_lock(&tally_lock);
    bool names_are_void = tally_make_room();
    pthread_mutex_unlock(&tally_lock);
    if (names_are_void)
        channel_close();
}

static struct timespec from_now(long nanoseconds) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_sec += (time.tv_nsec + nanoseconds) / 1000000000L;
    time.tv_nsec = (time.tv_nsec + nanoseconds) % 1000000000L;
    return time;
}

static void *keep_sending(void *unused) {
    (void)unused;
    for (;;) {
        struct timespec next = from_now(SEND_EVERY_NS);
        if (sem_timedwait(&stop_sending, &next) == 0)
            return NULL;
        nvidia.flush_all(0);
        send_batches();
    }
}

/* The thread must be out of CUPTI before CUPTI's own destructors run. */
static void stop_sender(void) {
    static atomic_flag has_stopped = ATOMIC_FLAG_INIT;
    if (getpid() != traced_pid || atomic_flag_test_and_set(&has_stopped))
        return;
    sem_post(&stop_sending);
    struct timespec deadline = from_now(5 * SEND_EVERY_NS);
    pthread_timedjoin_np(sender, NULL, &deadline);
}

static bool start_sender(void) {
    /* The job's signals are for the job's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started =
        sem_init(&stop_sending, 0, 0) == 0 && pthread_create(&sender, NULL, keep_sending, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

static enum wire_reason start_tracing(void) {
    enum wire_reason reason = nvidia_load(&nvidia);
    if (reason != WIRE_TRACING)
        return reason;
    traced_pid = getpid();
    /* Tracing cannot safely be switched off again, so it is switched on last. */
    if (nvidia.register_callbacks(lend_buffer, read_buffer) || !start_sender())
        return WIRE_REFUSED;
    /* The plain KERNEL kind would make the GPU run one kernel at a time. */
    if (nvidia.enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) || atexit(stop_sender)) {
        stop_sender();
        return WIRE_REFUSED;
    }
    return WIRE_TRACING;
}

static void say_why(enum wire_reason reason) {
    struct wire_stood_down message = {wire_header(WIRE_STOOD_DOWN), reason, {0}};
    const char *job = getenv("DYNAPOWER_JOB");
    snprintf(message.job, sizeof message.job, "%s", job ? job : "");
    if (channel_connect())
        channel_send(&message, sizeof message, NULL, 0);
    channel_close();
}

__attribute__((visibility("default"))) int InitializeInjection(void);

int InitializeInjection(void) {
    static atomic_flag has_run = ATOMIC_FLAG_INIT;
    int job_errno = errno;
    if (!atomic_flag_test_and_set(&has_run) && channel_configure()) {
        enum wire_reason reason = start_tracing();
        if (reason != WIRE_TRACING)
            say_why(reason);
        dlerror(); /* or the job would read our failed lookups as its own */
    }
    errno = job_errno;
    return 1;
}
