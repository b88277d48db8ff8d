"""Test and time the current GPU, in under nine minutes, and write one JSON report."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

# Each step's seconds; what one leaves passes to the next. A step has a process of its own, so that
# a crash or a hang costs only what it had yet to record.
STEPS = {
    "machine": 30,
    "variants": 60,
    "races": 45,
    "contract": 110,
    "blobs": 20,
    "halos": 35,
    "embeddings": 30,
    "tree": 45,
    "startup": 30,
    "costs": 30,
    "peers": 20,
    "sanitizer": 65,
}


def main():
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"default: {' '.join(STEPS)}")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--rehearse", action="store_true", help="on the emulator, and small")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"no such step: {', '.join(unknown)}")

    report = {"ran_on": "emulator" if options.rehearse else "GPU", "passed": False}
    results = report["steps"] = {}
    deadline = time.monotonic()
    for step in options.steps or STEPS:
        deadline += STEPS[step]
        result = results[step] = run_step(step, deadline, options.rehearse)
        print(f"{step}: {result['status']} in {result['seconds']} s", flush=True)
        for record in result["records"]:
            print("   ", json.dumps(record))
        if result["status"] != "passed":
            print(result["output"])
        options.output.write_text(json.dumps(report, indent=1))
        if step == "machine" and result["status"] != "passed":
            break
    report["passed"] = all(result["status"] == "passed" for result in results.values())
    options.output.write_text(json.dumps(report, indent=1))
    print(f"{'Passed' if report['passed'] else 'FAILED'}; the report is {options.output}")
    return not report["passed"]


def run_step(step, deadline, rehearse):
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        records, output = Path(directory, "records"), Path(directory, "output")
        records.touch()
        mode = "rehearse" if rehearse else "card"
        command = [sys.executable, "-u", "-m", "tests.gpu_check.steps", step, mode, records]
        with output.open("w") as sink:
            process = psutil.Popen(command, stdout=sink, stderr=subprocess.STDOUT)
            try:
                status = "failed" if process.wait(max(deadline - start, 1)) else "passed"
            except psutil.TimeoutExpired:
                status = "timed out"
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()
        actual = [json.loads(line) for line in records.read_text().splitlines()]
        text = output.read_text(errors="replace")[-6000:]
    if not all(record.get("ok", True) for record in actual):
        status = "failed"
    seconds = round(time.monotonic() - start, 1)
    return {"status": status, "seconds": seconds, "records": actual, "output": text}


if __name__ == "__main__":
    sys.exit(main())
