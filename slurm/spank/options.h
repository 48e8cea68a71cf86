/* The plugin in sbatch, salloc and srun: the options, and how their values reach the nodes. */
#ifndef DYNAPOWER_OPTIONS_H
#define DYNAPOWER_OPTIONS_H

#include <slurm/spank.h>

void options_register(spank_t spank);

/* Sends those given since the last call, which belong to one component of the job. */
void options_submit(spank_t spank);

#endif
