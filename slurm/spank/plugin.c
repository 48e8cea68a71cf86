/* DynaPower's SPANK plugin. Every callback succeeds: only a malformed option refuses a job. */
#include <stdint.h>

#include <slurm/spank.h>

#include "options.h"
#include "step.h"

#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)

SPANK_PLUGIN(dynapower, 1)

/* `dynapower doctor` knows the file by this, without loading it. */
const char dynapower_built_for[] = "DynaPower plugin for Slurm " EXPANDED(SLURM_VERSION_NUMBER);

int slurm_spank_init(spank_t spank, int count, char **words) {
    if (spank_context() == S_CTX_REMOTE)
        step_configure(count, words);
    options_register(spank);
    return 0;
}

/* In sbatch, salloc and srun, this follows each component of a heterogeneous job. */
int slurm_spank_init_post_opt(spank_t spank, int count, char **words) {
    if (spank_context() == S_CTX_ALLOCATOR || spank_context() == S_CTX_LOCAL)
        options_submit(spank);
    return 0;
}

/* Once for a step on a node, and before any plugin's task_init, where Pyxis enters a container. */
int slurm_spank_user_init(spank_t spank, int count, char **words) {
    step_start(spank);
    return 0;
}

int slurm_spank_task_init(spank_t spank, int count, char **words) {
    step_start_task(spank);
    return 0;
}

/* In slurmstepd, which stays outside the container. */
int slurm_spank_task_exit(spank_t spank, int count, char **words) {
    step_end_task(spank);
    return 0;
}
