/* Hands the probe a recorded timeline over and over, as CUPTI would, and measures the probe alone.
 *
 *   probe_feed TIMELINE RECORDS paced|flat-out
 *
 * A line of TIMELINE is: start and duration in ns, grid, block, the name's number, and the name. */
#include <cupti.h>
#include <string.h>

#include "../standins/driver.h"

#define MOST_KERNELS 100000
#define SECOND_NS 1000000000L

void standin_callbacks(CUpti_BuffersCallbackRequestFunc *, CUpti_BuffersCallbackCompleteFunc *,
                       size_t *record_bytes);
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static atomic_long allocations;
static void *counted(void *block) {
    allocations++;
    return block;
}
void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return counted(__libc_realloc(block, size)); }

/* PyTorch links to this, which spares the probe from asking for profilers before each flush. */
__typeof__(cuptiSubscribe) *linked_as_by_pytorch = cuptiSubscribe;

static CUpti_ActivityKernel9 kernels[MOST_KERNELS];
static long kernel_count, span_ns, fed;

static long clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static long resident_kb(void) {
    char text[4096] = "";
    int file = open("/proc/self/smaps_rollup", O_RDONLY);
    insist(read(file, text, sizeof text - 1) > 0, "the memory in use cannot be read");
    close(file);
    return atol(strstr(text, "Anonymous:") + strlen("Anonymous:"));
}

static void read_timeline(const char *path) {
    static char *names[MOST_KERNELS], name[65536];
    FILE *file = fopen(path, "r");
    int number;
    for (CUpti_ActivityKernel9 *kernel = kernels;
         kernel_count < MOST_KERNELS &&
         fscanf(file, "%lu %lu %d %d %d %d %d %d %d %65535[^\n]", &kernel->start, &kernel->end,
                &kernel->gridX, &kernel->gridY, &kernel->gridZ, &kernel->blockX, &kernel->blockY,
                &kernel->blockZ, &number, name) == 10;
         kernel++, kernel_count++) {
        kernel->kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        kernel->name = names[number] ? names[number] : (names[number] = strdup(name));
        kernel->end += kernel->start;
        span_ns = (long)kernel->end > span_ns ? (long)kernel->end : span_ns;
    }
    fclose(file);
}

/* Gives the CPU time spent in the probe's callbacks. */
static long feed(long until, bool is_paced) {
    CUpti_BuffersCallbackRequestFunc request;
    CUpti_BuffersCallbackCompleteFunc complete;
    size_t record_bytes, size, most_records;
    uint8_t *buffer;
    standin_callbacks(&request, &complete, &record_bytes);
    insist(request != NULL, "the probe is not tracing");
    long spent_ns = 0;
    request(&buffer, &size, &most_records);
    while (fed < until) {
        long count = (long)(size / record_bytes);
        if (is_paced)
            usleep((useconds_t)(count * span_ns / kernel_count / 1000));
        uint64_t origin_ns = (uint64_t)(clock_ns(CLOCK_REALTIME) - span_ns);
        for (long i = 0; i < count; i++) {
            CUpti_ActivityKernel9 *record = (void *)(buffer + (size_t)i * record_bytes);
            *record = kernels[fed++ % kernel_count];
            record->start += origin_ns, record->end += origin_ns;
        }
        /* The first reading warms the clock up, and the second shows what a reading costs. */
        clock_ns(CLOCK_THREAD_CPUTIME_ID);
        long idle_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        long start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        complete(NULL, 0, buffer, size, (size_t)count * record_bytes);
        request(&buffer, &size, &most_records);
        spent_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns - (start_ns - idle_ns);
    }
    complete(NULL, 0, buffer, size, 0);
    return spent_ns;
}

static long other_threads_ns(void) {
    long own_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) - own_ns;
}

int main(int count, char **arguments) {
    insist(count == 4 && !cuInit(0), "it needs three arguments and the stand-in driver");
    read_timeline(arguments[1]);
    feed(kernel_count, false);
    usleep(500000);

    long before_kb = resident_kb(), warm = fed, allocated = allocations;
    long thread_ns = other_threads_ns(), began_ns = clock_ns(CLOCK_MONOTONIC);
    long callbacks_ns = feed(warm + atol(arguments[2]), !strcmp(arguments[3], "paced"));
    long elapsed_ns = clock_ns(CLOCK_MONOTONIC) - began_ns;
    thread_ns = other_threads_ns() - thread_ns;
    allocated = allocations - allocated;
    long growth_kb = resident_kb() - before_kb;
    usleep(500000); /* for the last batch */
    printf("%ld %ld %ld %ld %ld %ld %ld\n", fed, fed - warm, callbacks_ns, thread_ns, elapsed_ns,
           allocated, growth_kb);
    return 0;
}
