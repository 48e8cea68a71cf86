/* Two libraries whose constructors must run in order. The one built with -DFIRST starts CUDA. */
#include <cupti.h>
#include <stdio.h>

#ifdef FIRST
__attribute__((constructor)) static void start(void) { printf("cuInit gave %d\n", cuInit(0)); }
#else
__attribute__((constructor)) static void start(void) { puts("the second constructor ran"); }

CUptiResult finish(void) { return cuptiFinalize(); }
#endif
