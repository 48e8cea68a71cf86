/* The plugin on a node: has the hook prepare each step, and sum it up. It can fail no step. */
#ifndef DYNAPOWER_STEP_H
#define DYNAPOWER_STEP_H

#include <slurm/spank.h>

/* The words after the plugin's path in plugstack.conf. They must outlive the step. */
void step_configure(int count, char **words);

void step_start(spank_t spank);
void step_start_task(spank_t spank);
void step_end_task(spank_t spank);

#endif
