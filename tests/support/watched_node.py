"""A virtual node whose GPUs keep what is asked of them and can fail, and whose site can change."""

from dataclasses import replace

from dynapower.gpu.interface import GpuError
from dynapower.node.orders import Override
from dynapower.policy.schema import Global
from tests.support.virtual_node import VirtualGpu, World


class WatchedGpu(VirtualGpu):
    def __init__(self, index=0):
        super().__init__(index)
        self.asked = []
        # Any of "read" and "write".
        self.failing = set()

    def read(self):
        if "read" in self.failing:
            raise GpuError("no answer")
        return super().read()

    def _ask(self, setting):
        if "write" in self.failing:
            raise GpuError("no answer")
        self.asked.append(setting)
        super()._ask(setting)


class WatchedWorld(World):
    def reload(self, **site):
        given = Global.model_validate(site)
        changed = self.config.site.model_copy(update={key: getattr(given, key) for key in site})
        self.node.config = self.config = replace(self.config, site=changed)

    def override(self, gpu, watts, seconds):
        order = Override(watts, self.clock.now_s + seconds, "ada", "a hot aisle")
        self.node.orders.begin(gpu.info.uuid, order)
