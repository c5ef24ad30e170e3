"""Runs a skein application whose task submits another one, and prints what that one logged."""
import os
import sys
import time

import skein


def run(client, name, script, **options):
    task = skein.Service(script=script, resources=skein.Resources(memory=640, vcores=1), **options)
    master = skein.Master(resources=skein.Resources(memory=512, vcores=1))
    app = client.submit(skein.ApplicationSpec(name=name, master=master, services={"task": task}))
    while client.application_report(app).state not in ("FINISHED", "FAILED", "KILLED"):
        time.sleep(0.2)
    print(client.application_logs(app).dumps())
    sys.exit(client.application_report(app).final_status != "SUCCEEDED")


if __name__ == "__main__":
    with skein.Client() as client:
        if sys.argv[1] == "outer":
            names = ("PATH", "PYTHONPATH")
            run(client, "outer", f"{sys.executable} {os.path.abspath(__file__)} inner", env={name: os.environ[name] for name in names})
        else:
            run(client, "inner", "echo the answer is $((6 * 7))")
