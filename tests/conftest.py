import os

# The tests are many and small, so they gain more from a process for each core than from threads.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
