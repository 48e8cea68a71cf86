/* A CUDA program that knows nothing of DynaPower. It runs on the stand-in driver or a real one.
 *
 *   replay ROUNDS STEP...
 *
 * A step is NAME:LAUNCHES:MICROSECONDS:WATTS:SENSITIVITY, or `fork`, or `pause:MICROSECONDS`.
 * On a real GPU each kernel just waits out its microseconds. */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MOST_STEPS 8192
#define CHECK(call) check(call, #call)

static const char *const PTX =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry %s(.param .u64 ns, .param .f64 watts, .param .f64 sensitivity) {\n"
    ".reg .u64 now, end; .reg .pred early;\n"
    "ld.param.u64 end, [ns]; mov.u64 now, %%globaltimer; add.u64 end, end, now;\n"
    "WAIT: mov.u64 now, %%globaltimer; setp.lt.u64 early, now, end; @early bra WAIT;\n"
    "ret; }\n";

static void check(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "%s failed with %d\n", call, result);
        exit(1);
    }
}

static void fork_and_wait(void) {
    int status;
    if (fork() == 0)
        exit(0); /* with the exit handlers that it inherited */
    if (wait(&status) < 0 || status)
        exit(2);
}

static long launch(const char *step, CUfunction *function) {
    char name[1024], source[2048];
    long launches;
    double microseconds, watts, sensitivity;
    if (sscanf(step, "%1023[^:]:%ld:%lf:%lf:%lf", name, &launches, &microseconds, &watts,
               &sensitivity) != 5)
        check(CUDA_ERROR_INVALID_VALUE, step);
    if (!*function) {
        CUmodule module;
        snprintf(source, sizeof source, PTX, name);
        CHECK(cuModuleLoadData(&module, source));
        CHECK(cuModuleGetFunction(function, module, name));
    }
    uint64_t ns = (uint64_t)(microseconds * 1000);
    void *parameters[] = {&ns, &watts, &sensitivity};
    for (long i = 0; i < launches; i++)
        CHECK(cuLaunchKernel(*function, 16, 4, 1, 128, 1, 1, 0, NULL, parameters, NULL));
    return launches;
}

int main(int count, char **arguments) {
    static CUfunction functions[MOST_STEPS];
    CUdevice device;
    CUcontext context;
    if (count < 3 || count > MOST_STEPS)
        return 64;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));

    struct timespec start, end;
    long launches = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long round = atol(arguments[1]); round > 0; round--) {
        for (int i = 2; i < count; i++) {
            if (!strcmp(arguments[i], "fork"))
                fork_and_wait();
            else if (!strncmp(arguments[i], "pause:", 6))
                usleep((useconds_t)atol(arguments[i] + 6));
            else
                launches += launch(arguments[i], &functions[i]);
        }
    }
    CHECK(cuCtxSynchronize());
    clock_gettime(CLOCK_MONOTONIC, &end);
    double seconds = (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
    printf("ran %ld kernels in %.6f s\n", launches, seconds);
    return 0;
}
