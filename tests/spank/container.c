/* A SPANK plugin that, as Pyxis does, leaves each task where the host's files cannot be seen. It
 * hides the folders that its line names, and does so before any plugin's task_init. */
#include <sched.h>
#include <stdint.h>
#include <sys/mount.h>

#include <slurm/spank.h>

SPANK_PLUGIN(container, 1)

int slurm_spank_task_init_privileged(spank_t spank, int count, char **folders) {
    if (unshare(CLONE_NEWNS) || mount("none", "/", "none", MS_REC | MS_PRIVATE, ""))
        return -1;
    for (int i = 0; i < count; i++)
        if (mount("none", folders[i], "tmpfs", 0, ""))
            return -1;
    return 0;
}
