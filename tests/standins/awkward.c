/* A CUDA program that does what is hard on a probe. Its output depends on no timing.
 *
 *   awkward STEP...
 *
 * A step is a word from STEPS below, then `=` and its argument if it has one. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "driver.h"

#define MUST(call) insist((call) == 0, #call " failed")
#define MOST_THREADS 64
#define KERNEL_NS 100000

static CUcontext context;
static void *library;
static char **later_steps;
static pthread_t threads[MOST_THREADS];
static int thread_count;
static atomic_bool is_stopping;
static void *parameters[] = {&(uint64_t){KERNEL_NS}, &(double){300}, &(double){0}};

static void init(const char *unused) {
    (void)unused;
    CUdevice device;
    MUST(cuInit(0));
    insist(!dlerror(), "a loader error was left behind");
    MUST(cuDeviceGet(&device, 0));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
}

static CUfunction function_named(const char *name) {
    char source[1024];
    CUmodule module;
    CUfunction function;
    snprintf(source, sizeof source, "%s(sensitivity)", name);
    MUST(cuModuleLoadData(&module, source));
    MUST(cuModuleGetFunction(&function, module, name));
    return function;
}

static void launch_one(CUfunction function) {
    MUST(cuLaunchKernel(function, 64, 1, 1, 128, 1, 1, 0, NULL, parameters, NULL));
}

/* NAME:COUNT */
static void launch(const char *what) {
    char name[512];
    long count;
    insist(sscanf(what, "%511[^:]:%ld", name, &count) == 2, what);
    for (CUfunction function = function_named(name); count > 0; count--)
        launch_one(function);
}

static void launch_distinct(const char *count) {
    char name[512];
    for (long i = atol(count); i > 0; i--) {
        snprintf(name, sizeof name, "%0400ld", i);
        launch_one(function_named(name));
    }
}

static void launch_cooperative(const char *name) {
    MUST(cuLaunchCooperativeKernel(function_named(name), 64, 1, 1, 128, 1, 1, 0, NULL, parameters));
}

/* Three nodes of `node`, and one of `last`. */
static void launch_graph(const char *count) {
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    MUST(cuGraphCreate(&graph, 0));
    for (int i = 0; i < 4; i++) {
        CUfunction function = function_named(i < 3 ? "node" : "last");
        CUDA_KERNEL_NODE_PARAMS kernel = {function, 64, 1, 1, 128, 1, 1, .kernelParams = parameters};
        MUST(cuGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
    }
    MUST(cuGraphInstantiate(&executable, graph, 0));
    for (long i = atol(count); i > 0; i--)
        MUST(cuGraphLaunch(executable, NULL));
}

static void *launch_in_thread(void *what) {
    MUST(cuCtxSetCurrent(context));
    if (*(const char *)what)
        launch(what);
    else
        for (CUfunction function = function_named("background"); !is_stopping;)
            launch_one(function);
    return NULL;
}

/* With no argument, the thread launches until it is joined. */
static void start_thread(const char *what) {
    insist(thread_count < MOST_THREADS, "too many threads");
    MUST(pthread_create(&threads[thread_count++], NULL, launch_in_thread, (void *)what));
}

static void join_threads(const char *unused) {
    (void)unused;
    is_stopping = true;
    while (thread_count)
        MUST(pthread_join(threads[--thread_count], NULL));
}

static void synchronize(const char *unused) {
    (void)unused;
    MUST(cuCtxSynchronize());
}

static bool is_traced(void) { return getenv("CUDA_INJECTION64_PATH"); }

static void pause_ms(const char *milliseconds) {
    if (is_traced())
        usleep((useconds_t)atol(milliseconds) * 1000);
}

static void await_count(const atomic_int *count, int wanted) {
    for (int waited_ms = 0; is_traced() && *count < wanted; waited_ms++) {
        insist(waited_ms < 20000, "the probe does not flush");
        usleep(1000);
    }
}

static void await_flush(const char *unused) {
    (void)unused;
    await_count(&standin_flushes_begun, standin_flushes_begun + 1);
}

/* Until the probe has flushed every kernel so far, and has sent them. */
static void settle(const char *unused) {
    synchronize(unused);
    await_count(&standin_flushes_begun, standin_flushes_begun + 2);
}

/* Until the test has made this file. */
static void await_file(const char *path) {
    for (int waited_ms = 0; is_traced() && access(path, F_OK); waited_ms++) {
        insist(waited_ms < 30000, "the test did not go on");
        usleep(1000);
    }
}

static void make_file(const char *path) {
    if (is_traced())
        close(creat(path, 0600));
}

static void load(const char *path) {
    library = dlopen(path, RTLD_LAZY);
    if (!library)
        insist(false, dlerror());
}

static void call(const char *name) { ((void (*)(void))dlsym(library, name))(); }

static void step_clock(const char *seconds) {
    *(atomic_long *)dlsym(RTLD_DEFAULT, "standin_clock_step_s") += atol(seconds);
}

static void fork_and_wait(const char *unused) {
    (void)unused;
    int status;
    if (fork() == 0)
        exit(dlopen("libm.so.6", RTLD_NOW) ? 7 : 1); /* with the exit handlers that it inherited */
    insist(wait(&status) > 0, "wait failed");
    printf("the child's status was %#x\n", status);
}

static void exec_the_rest(const char *unused) {
    (void)unused;
    execv("/proc/self/exe", later_steps - 1);
    insist(false, "exec failed");
}

static void list_descriptors(const char *unused) {
    (void)unused;
    for (int descriptor = 0; descriptor < 64; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0)
            printf("descriptor %d is open\n", descriptor);
}

/* Whichever number the probe's socket had, it is now the job's output. */
static void reuse_descriptors(const char *unused) {
    (void)unused;
    for (int descriptor = 3; descriptor < 16; descriptor++)
        dup2(STDOUT_FILENO, descriptor);
}

static void write_to_descriptors(const char *unused) {
    (void)unused;
    for (int descriptor = 3; descriptor < 16; descriptor++)
        dprintf(descriptor, "%d\n", descriptor);
}

/* A signal that the job blocks, to take later, would kill it if it reached the probe's thread. */
static void signal_self(const char *unused) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    MUST(pthread_sigmask(SIG_BLOCK, &set, NULL));
    MUST(kill(getpid(), SIGUSR1));
    await_flush(unused);
    printf("took signal %d\n", sigwaitinfo(&set, NULL));
}

static void end_by_exit(const char *status) { exit(atoi(status)); }
static void end_at_once(const char *status) { _exit(atoi(status)); }
static void *exit_in_thread(void *status) { exit(atoi(status)); }

static void end_from_thread(const char *status) {
    MUST(pthread_create(&threads[0], NULL, exit_in_thread, (void *)status));
    pthread_join(threads[0], NULL);
}

static void end_main_thread(const char *unused) { pthread_exit((void *)unused); }

static const struct {
    const char *word;
    void (*act)(const char *argument);
} STEPS[] = {
    {"init", init}, {"launch", launch}, {"distinct", launch_distinct}, {"graph", launch_graph},
    {"cooperative", launch_cooperative}, {"thread", start_thread}, {"join", join_threads},
    {"sync", synchronize}, {"settle", settle}, {"pause", pause_ms}, {"await-flush", await_flush},
    {"await-file", await_file}, {"make-file", make_file}, {"load", load}, {"call", call},
    {"step-clock", step_clock}, {"fork", fork_and_wait}, {"exec", exec_the_rest},
    {"list-descriptors", list_descriptors}, {"reuse-descriptors", reuse_descriptors},
    {"write-descriptors", write_to_descriptors}, {"signal", signal_self}, {"exit", end_by_exit},
    {"_exit", end_at_once}, {"thread-exit", end_from_thread}, {"pthread_exit", end_main_thread},
};

static void say_goodbye(void) { puts("the exit handlers ran"); }

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    atexit(say_goodbye);
    for (later_steps = arguments + 1; later_steps < arguments + count;) {
        const char *step = *later_steps++;
        size_t length = strcspn(step, "="), i = 0;
        for (; strlen(STEPS[i].word) != length || strncmp(step, STEPS[i].word, length); i++)
            insist(i + 1 < sizeof STEPS / sizeof *STEPS, step);
        STEPS[i].act(step + length + (step[length] == '='));
    }
    puts("done");
    return 0;
}
