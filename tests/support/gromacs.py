"""A site's GROMACS policy, and a `gmx` that replays GROMACS's kernels on the stand-ins."""

import shlex
import shutil

from tests.standins.rig import step

SITE = {"default_power_limit": "450W", "min_power_limit": "200W", "max_power_limit": "550W"}
LIMITS_W = {"initialization": 250, "main_loop": 500, "analysis": 300}
POLICY = {
    "name": "gromacs_policy",
    "application": "gromacs",
    "phases": [{"name": name, "power_limit": f"{watts}W"} for name, watts in LIMITS_W.items()],
}

# Symbols of GROMACS 2026.3's CUDA build.
DUMMY = "_Z12dummy_kernelv"
NONBONDED = (
    "_ZN3gmx38nbnxn_kernel_ElecEw_VdwLJCombLB_F_cuda"
    "ENS_13NBAtomDataGpuENS_10NBParamGpuENS_11GpuPairlistEb"
)
PME = (
    "_Z28pme_spline_and_spread_kernelILi4ELb0ELb1ELb1ELb1ELi1ELb1EL14ThreadsPerAtom0EE"
    "v18PmeGpuKernelParams",
    "_Z16pme_solve_kernelIL12GridOrdering0ELb0ELi0EEv18PmeGpuKernelParams",
    "_Z17pme_gather_kernelILi4ELb1ELb1ELi1ELb0EL14ThreadsPerAtom0EEv18PmeGpuKernelParams",
)
UPDATE = (
    "_ZN3gmx14leapFrogKernelILNS_18NumTempScaleValuesE0ELNS_31ParrinelloRahmanVelocityScalingE0EEE"
    "viP6float3S4_S4_PKS3_PKffS8_PKtS3_"
)


def mdrun_arguments(start_s=3.0, loop_s=5.0, after_s=6.0):
    """For the replay program. Nothing runs on the GPU after the loop, as in the real mdrun."""
    md_step = [step(name, 0.1) for name in (NONBONDED, *PME, UPDATE)]
    start, after = (f"pause:{round(seconds * 1e6)}" for seconds in (start_s, after_s))
    return ["1", step(DUMMY, 0.001), start, *md_step * round(loop_s / 0.5), after]


def install_gmx(rig, folder, name="gmx", **seconds):
    """Writes folder/bin/NAME, and gives its path. As conda-forge's does, it is a script that hands
    over to a program of the same name. Only `mdrun` uses the GPU."""
    script, program = folder / "bin" / name, folder / "libexec" / name
    for path in (script, program):
        path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(rig.replay, program)
    command = shlex.join([str(program), *mdrun_arguments(**seconds)])
    script.write_text(f'#!/bin/sh\n[ "$1" = mdrun ] || exit 0\nexec {command}\n')
    script.chmod(0o755)
    return script
