"""Runs tasks on a local HyperQueue, and prints the seconds that each round took.

    hyperqueue_tasks.py SLOTS ROUNDS COUNT COMMAND...

HyperQueue's client looks for the end only once a second. So a last task, which
depends on all the others, marks the end with a file.
"""
import os
import sys
import tempfile
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

slots, rounds, count = map(int, sys.argv[1:4])
with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
    client = cluster.client()
    for size in [1] + [count] * rounds:
        directory = tempfile.mkdtemp(dir=".")
        job = Job(default_workdir=directory)
        tasks = [job.program(sys.argv[4:]) for _ in range(size)]
        job.program(["touch", "end"], deps=tasks)
        began = time.time()
        client.wait_for_jobs([client.submit(job)])
        if size == count:
            print("seconds", os.stat(os.path.join(directory, "end")).st_mtime - began, flush=True)
