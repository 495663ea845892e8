"""Run benchmarks, record their figures in figures.json, and write them into docs/results.md."""

import argparse
import warnings

import jax

from benchmarks.catalog import BENCHMARKS
from benchmarks.harness import page, records
from benchmarks.harness.settings import PEERS, Settings, flag


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run")
    parser.add_argument("--list", action="store_true", help="say what each benchmark measures")
    parser.add_argument("--write-docs", action="store_true", help="only write the page again")
    parser.add_argument("--quick", action="store_true", help="run at tiny sizes; record nothing")
    parser.add_argument("--cases", nargs="+", default=(), help="run only these; record nothing")
    for peer, description in PEERS.items():
        parser.add_argument(flag(peer), metavar="PATH", help=description)
    return parser


def list_benchmarks():
    for name, benchmark in BENCHMARKS.items():
        summary = benchmark.__doc__.splitlines()[0]
        print(f"{name:<22}{summary}", *map(flag, benchmark.peers))


def reason_not_to_record(benchmark, settings):
    """Only a whole run may replace published figures. None for such a run."""
    if settings.quick:
        return "the run is --quick"
    if settings.only_cases:
        return "the run has only some --cases"
    missing = [flag(peer) for peer in benchmark.peers if not getattr(settings, peer)]
    return f"the run lacks {' and '.join(missing)}" if missing else None


def run(benchmark, settings):
    """Print each row as it is measured, and record the table if the run is whole."""
    reason = reason_not_to_record(benchmark, settings)
    print(f"\n{benchmark.__name__}" + (f" (not recorded: {reason})" if reason else ""))
    print(page.heading(benchmark.columns), flush=True)
    release = settings.release if "release" in benchmark.peers else None
    stamp = None if reason else records.present_stamp(release)
    rows = []
    for values in benchmark(settings):
        rows.append(records.rounded_row(benchmark.columns, values))
        print(page.row_line(benchmark.columns, rows[-1]), flush=True)
    if reason:
        return
    titles = [column.title for column in benchmark.columns]
    recorded = records.read()
    recorded[benchmark.__name__] = records.Record(stamp, titles, rows)
    records.write(recorded)
    page.write(BENCHMARKS, recorded)


def main(arguments=None):
    parser = make_parser()
    options = parser.parse_args(arguments)
    unknown = [name for name in options.names if name not in BENCHMARKS]
    if unknown:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(BENCHMARKS)}.")
    if not (options.names or options.list or options.write_docs):
        parser.error("name a benchmark, or pass --list to see them.")
    if options.list:
        list_benchmarks()
    if options.write_docs:
        page.write(BENCHMARKS, records.read())
    peers = {peer: getattr(options, peer) for peer in PEERS}
    settings = Settings(options.quick, tuple(options.cases), **peers)
    for name in options.names:
        with warnings.catch_warnings():
            warnings.simplefilter("once")
            run(BENCHMARKS[name], settings)
        # Compiled programs pile up, and XLA crashes at Linux's limit on memory maps.
        jax.clear_caches()


if __name__ == "__main__":
    main()
