"""Run `--quick` on seeds 1 to 30, which were fixed before any was run, and print a Markdown table."""

import argparse
import sys

from validation import validate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--last", type=int, default=30)
    args = parser.parse_args()
    seeds, passes = range(args.first, args.last + 1), 0
    print("| Seed | Verdict | Checks passed | Faults caught | Not passed |\n|---:|---|---:|---:|---|")
    for seed in seeds:
        report = validate(mode="quick", seed=seed, progress=False)
        counts = "{passed} of {checks} | {faults_caught} of {faults_planted}".format(**report.document["summary"])
        doubts = [record.id for record in report.records if record.verdict not in ("pass", None)]
        print(f"| {seed} | {report.verdict} | {counts} | {', '.join(doubts)} |", flush=True)
        passes += report.passed
    print(f"\n{passes} of {len(seeds)} seeds passed.")
    return 0 if passes == len(seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
