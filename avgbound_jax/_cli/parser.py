"""The commands' arguments and help. Imports nothing but the standard library."""

import argparse
from pathlib import Path
from typing import NoReturn

from avgbound_jax import __version__
from avgbound_jax._cells import printable
from avgbound_jax._cli import options
from avgbound_jax._cli.risk_options import add_risk

_ABOUT = "PAC-Bayes generalization bounds on the error of voting classifiers."
_EXAMPLES = """\
examples:
  avgbound demo
  avgbound certify votes.csv --label truth
  avgbound fit table.csv --label outcome --out vote.json
  avgbound fit visits.csv --risk balanced-error --group patient --report report.html
  avgbound predict vote.json new.csv --out predictions.csv
  avgbound verify vote.json table.csv

avgbound COMMAND --help lists a command's options."""
_TABLE = "text, .xlsx, .parquet, ARFF, LIBSVM, or - for standard input"
_VOTES = "a table with a column a voter, or an .npz with predictions, labels and maybe heldout"
_UNSEEN = "The voters and the prior must never have seen the rows."
_APART = "Rows, or groups of them, must be independent."
_SAVED = "a file that certify, learn or fit wrote with --out"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"avgbound: error: {printable(message)} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        "avgbound", description=_ABOUT, epilog=_EXAMPLES, formatter_class=raw, allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"avgbound {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary, detail, add_arguments in [
        ("certify", "bound the error of a given vote", _UNSEEN, _certify),
        ("learn", "find the vote of given voters with the lowest bound", _UNSEEN, _learn),
        ("fit", "turn a raw table into a certified vote", _APART, _fit),
        ("predict", "apply a saved vote to new rows", "Columns are matched by name.", _predict),
        ("verify", "check a saved certificate against its file", "Exits with 1 if not.", _verify),
        ("demo", "run the paper's experiment and certify AdaBoost", "It reads no file.", _demo),
    ]:
        about = f"{summary[0].upper()}{summary[1:]}. {detail}"
        command = commands.add_parser(name, help=summary, description=about, allow_abbrev=False)
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _certify(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=_VOTES)
    parser.add_argument("--weights", help=f"{options.NUMBERS} (default: the prior's own vote)")
    options.add_voters(parser)
    options.add_certificate(parser)
    add_risk(parser, target=True)


def _learn(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=_VOTES)
    options.add_voters(parser)
    options.add_search(parser)
    options.add_certificate(parser)
    add_risk(parser, target=False)


def _fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="TABLE", help=f"numbers, categories and dates: {_TABLE}")
    add(
        "--voters",
        choices=("mixed", "trees", "stumps"),
        help="mixed has the lowest bound, and stumps give rules that you can read "
        "(default: mixed, or trees with --cuts, --method or --prior-fraction)",
    )
    add(
        "--set-aside",
        type=options.fraction,
        metavar="FRACTION",
        help="fraction of the rows that make the voters "
        "(default: as many as pay; 0.6 for trees, about 0.1 for stumps)",
    )
    add(
        "--cuts",
        type=options.count,
        metavar="N",
        help="cuts a column (default: 32, or 10 for stumps)",
    )
    options.add_repeatable(parser, "--categorical", "read this column's numbers as categories")
    options.add_dates(parser)
    options.add_search(parser)
    options.add_certificate(parser)
    add_risk(parser, target=True)


def _predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("saved", type=Path, metavar="VOTE", help=_SAVED)
    add("file", type=Path, metavar="FILE", help="a table with the same columns, or an .npz")
    add("--array", default="predictions", help="the array of an .npz (default: %(default)s)")
    options.add_repeatable(parser, "--copy", "copy this column, such as an id, to the output")
    add("--out", type=Path, metavar="FILE", help="write the CSV here instead of printing it")
    options.add_dates(parser)
    options.add_dialect(parser)


def _verify(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", type=Path, metavar="CERTIFICATE", help=_SAVED)
    parser.add_argument("file", type=Path, metavar="FILE", help="the file that was certified")
    python = parser.add_argument_group("for a certificate saved from Python")
    options.add_columns(python)
    options.add_positive(python)
    options.add_dialect(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    options.add_seed(parser)
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="save the votes and certificate")
