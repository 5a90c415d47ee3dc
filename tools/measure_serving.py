"""The wait and the memory of each way to serve BERT-base, for docs/serving.md: `python tools/measure_serving.py`.

It needs transformers and Linux, and a C++ compiler for PyTorch's `compile`.
"""

import os
import subprocess
import sys
import tempfile

PROGRAM = """
import gc, sys, time, warnings
sys.modules["torchvision"] = None  # transformers would import it, and the tests' copy may not suit this PyTorch
import torch, transformers
warnings.simplefilter("ignore")
torch.set_grad_enabled(False)
model = transformers.BertModel(transformers.BertConfig(return_dict=False)).eval()
tokens, start = torch.randint(1000, (1, 128)), time.perf_counter()
model = eval(sys.argv[1])
for _ in range(3):  # the graph is made by the third call at the latest
    model(tokens)
seconds = time.perf_counter() - start
gc.collect()
resident = next(line for line in open("/proc/self/status") if line.startswith("VmRSS"))
print(f"{seconds:.1f} s", f"{int(resident.split()[1]) / 1e3:,.0f} MB", sep=";")
"""

TRACED = "torch.jit.trace(model, tokens)"
MODES = {
    "Eager": "model",
    "`compile`": "torch.compile(model)",
    "`jit.trace`": TRACED,
    "`jit.freeze`": f"torch.jit.freeze({TRACED})",
    "`quantize_dynamic`": "torch.ao.quantization.quantize_dynamic(model)",
}


def row(label, mode, *runner):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"EVENFLOW_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        command = [sys.executable, *runner, "-c", PROGRAM, mode]
        cold, warm = (subprocess.check_output(command, env=environment, text=True).strip().split(";") for _ in range(2))
    print("|", " | ".join([label, cold[0], *warm]), "|", flush=True)


if __name__ == "__main__":
    print("| Mode | Three calls, with an empty cache | With a warm cache | Resident afterwards |")
    print("| --- " * 4 + "|")
    for label, mode in MODES.items():
        row(label, mode, "-m", "evenflow", "run")
    for label in ("Eager", "`compile`"):
        row(f"PyTorch: {label.lower()}", MODES[label])
