"""Times kernels on a GPU, and fits the cost model's constants to those timings.

All but `measure` run the model itself, through the binding that `tools/dev test` builds in build/python.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import dataset
from cases import ROOT


def main() -> int:
    parser = argparse.ArgumentParser("tools/costs", description=__doc__)
    parser.add_argument("--timings", type=Path, default=dataset.PATH, metavar="FILE", help="default: the repository's")
    commands = parser.add_subparsers(dest="command", required=True)
    planning = commands.add_parser("plan", help="list the choices that need timings")
    planning.add_argument("plan", type=Path, help="the file to write")
    measuring = commands.add_parser("measure", help="time them on this GPU, with the bundle that $TKW names")
    measuring.add_argument("plan", type=Path, help="the file to read")
    commands.add_parser("fit", help="write compiler/cost/fitted.inc")
    commands.add_parser("report", help="print the error and the regret of the model as it is built")
    options = parser.parse_args()

    bundle = os.environ.get("TKW") if options.command == "measure" else None
    sys.path += [f"{bundle or ROOT / 'build'}/python", str(ROOT / "tools/bench")]
    match options.command:
        case "plan":
            from plan import plan

            jobs = plan(dataset.read(options.timings))
            options.plan.write_text(json.dumps(jobs))
            print(f"{sum(len(job['pins']) for job in jobs)} choices of {len(jobs)} cases")
        case "measure":
            from measure import measure

            return 0 if measure(json.loads(options.plan.read_text()), options.timings) else 1
        case "fit":
            from fit import FITTED, fit, text_of

            FITTED.write_text(text_of(fit(dataset.read(options.timings)), options.timings))
        case "report":
            from report import report

            print(report(dataset.read(options.timings)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
