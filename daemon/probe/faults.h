/* What is safe with which release of CUPTI. docs/probe.md lists the faults. */
#ifndef DYNAPOWER_FAULTS_H
#define DYNAPOWER_FAULTS_H

#include <stdbool.h>

#include "wire.h"

/* WIRE_TRACING if this release may be used at all. */
enum wire_reason faults_of_release(uint32_t cupti_version);

bool faults_allow_disabling(void);

/* Under MPS, tracing a cooperative kernel can hang. PENDING until cuInit has returned. */
enum mps_verdict { MPS_SAFE, MPS_UNSAFE, MPS_PENDING };
enum mps_verdict faults_under_mps(bool is_inside_init);

/* Told what each flush cost. True once flushing has been too dear for too long. */
bool faults_show_runaway(int64_t cpu_ns, uint64_t records);

#endif
