"""A small PyTorch job, for any interpreter that has torch. Exits with 77 if it cannot run there.

train.py eager|graph|profile cuda|cpu SECONDS LINGER_S
"""

import sys
import time

MODE, DEVICE, SECONDS, LINGER_S = sys.argv[1], sys.argv[2], *map(float, sys.argv[3:5])
WIDTH, LAYERS, WARM_UP_STEPS, STEPS_BETWEEN_WAITS = 512, 4, 20, 10


def cannot_run(why):
    print(why)
    sys.exit(77)


try:
    import torch
except ImportError:
    cannot_run(f"{sys.executable} has no torch. Name another interpreter in TORCH_PYTHON")
if DEVICE == "cuda" and not torch.cuda.is_available():
    cannot_run(f"torch {torch.__version__} cannot use CUDA here")

torch.manual_seed(0)
layers = [part for _ in range(LAYERS) for part in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())]
model = torch.nn.Sequential(*layers).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, targets = torch.randn(2, 128, WIDTH, device=DEVICE)


def wait():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def train():
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()


@torch.no_grad()
def infer():
    return model(inputs)


def captured():
    """Inference as one graph, and the tensor that each replay fills."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            infer()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = infer()
    return graph, outputs


def keep_up(step, seconds):
    steps, start_s = 0, time.perf_counter()
    while not steps or time.perf_counter() - start_s < seconds:
        for _ in range(STEPS_BETWEEN_WAITS):
            step()
        wait()
        steps += STEPS_BETWEEN_WAITS
    return steps, time.perf_counter() - start_s


def profile(step):
    kinds = torch.profiler.ProfilerActivity
    wanted = [kinds.CPU, kinds.CUDA] if DEVICE == "cuda" else [kinds.CPU]
    with torch.profiler.profile(activities=wanted) as profiler:
        # Paced, since torch takes long to sort through many events.
        for _ in range(20):
            step()
            wait()
            time.sleep(SECONDS / 20)
    on_device = getattr(torch.autograd.DeviceType, DEVICE.upper())
    names = [event.name for event in profiler.events() if event.device_type == on_device]
    return sum(not name.startswith(("Memcpy", "Memset", "Optimizer")) for name in names)


def main():
    for _ in range(WARM_UP_STEPS):
        train()
    step, outputs = train, infer()
    if MODE == "graph":
        graph, outputs = captured()
        step = graph.replay
        step()
    print(f"torch {torch.__version__} gives {outputs.double().abs().sum().item()!r}")
    started_s = time.time()
    steps, taken_s = keep_up(step, SECONDS)
    print(f"ran {steps} steps in {taken_s:.6f} s, from {started_s:.6f}")
    if MODE == "profile":
        print(f"the profile holds {profile(step)} kernels")
        keep_up(step, SECONDS)
    time.sleep(LINGER_S)


main()
