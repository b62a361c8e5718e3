"""The commands' arguments and help. Showing them imports nothing but the standard library."""

import argparse
import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from avgbound_jax import __version__
from avgbound_jax._doubts import DOUBTS
from avgbound_jax._text import MISSING, printable

NUMBERS = "a list such as 2,1,1, or a file: text, .npy or FILE.npz:ARRAY"


def add_dates(parser: argparse.ArgumentParser) -> None:
    meaning = "how to read 03/04/2024, where the dates do not show it"
    parser.add_argument("--dates", choices=("day-first", "month-first"), help=meaning)


def add_voters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prior", help=f"{NUMBERS} (default: uniform)")
    add_positive(parser)
    parser.add_argument("--abstain", action="store_true", help="count a missing vote as wrong")


def add_positive(group: Any) -> None:
    meaning = "voters give numbers in [-1, 1], and positive ones mean this class"
    group.add_argument("--positive", metavar="CLASS", help=meaning)


def add_search(parser: argparse.ArgumentParser) -> None:
    method = parser.add_argument("--method", metavar="NAME")
    # Given to add_argument, these would be read at once.
    method.choices, method.help = _Methods(), "give all of delta to one method: %(choices)s"
    meaning = "spend this fraction of the rows on learning the prior"
    parser.add_argument("--prior-fraction", type=fraction, metavar="FRACTION", help=meaning)
    add_seed(parser)


def add_seed(parser: argparse.ArgumentParser) -> None:
    meaning = "keys any split, with a digest of the rows (default: 0); K seeds need delta / K"
    parser.add_argument("--seed", type=_seed_value, default=0, metavar="N", help=meaning)


def add_certificate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--delta", type=fraction, default=0.05, help="chance that the bound fails (default: 0.05)")
    add("--out", type=Path, metavar="FILE", help="save the vote and its certificate as JSON")
    add("--report", type=Path, metavar="FILE", help="write one HTML page for a reviewer")
    add("--rules", action="store_true", help="list every voter or rule that has weight")
    meaning = "switch off this check on the rows, which the certificate then says: %(choices)s"
    add("--waive", action="append", default=[], choices=DOUBTS, metavar="NAME", help=meaning)
    add_columns(parser)
    add_dialect(parser)


def add_columns(group: Any) -> None:
    group.add_argument("--label", metavar="COLUMN", help="the true classes (default: label)")
    meaning = "rows that share a value here, such as a patient's, stay together and count once"
    group.add_argument("--group", metavar="COLUMN", help=meaning)
    add_repeatable(group, "--ignore", "leave this column out")
    add_repeatable(group, "--keep", "use this column though it looks like an id or the label")


def add_dialect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table").add_argument
    meaning = "whether a row names the columns; without one they are 1, 2, 3 and so on"
    add("--header", action=argparse.BooleanOptionalAction, help=meaning)
    meaning = "the sheet of a workbook (default: the first that has the columns)"
    add("--sheet", metavar="NAME", help=meaning)
    add("--encoding", type=_encoding, metavar="NAME", help="(default: UTF-8, or Windows-1252)")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where it is unclear")
    add("--match", choices=("exact", "loose"), help="whether a and A, or 01 and 1, differ")
    meaning = f"a spelling of a missing cell; repeatable (default: {' '.join(MISSING)})"
    add("--missing", action="append", metavar="TEXT", help=meaning)


def add_repeatable(group: Any, flag: str, meaning: str) -> None:
    group.add_argument(
        flag, action="append", default=[], metavar="COLUMN", help=f"{meaning}; repeatable"
    )


class _Methods:
    """The names of the methods, read only when they are needed, since they load SciPy."""

    def __iter__(self) -> Iterator[str]:
        from avgbound_jax.certificates.methods import LEARNABLE

        return iter(LEARNABLE)


def _checked(convert: Callable[[str], Any], test: Callable[[Any], Any], rule: str) -> Any:
    def parse(text: str) -> Any:
        try:
            if test(value := convert(text)):
                return value
        except (LookupError, ValueError):
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, got {text!r}")

    return parse


fraction = _checked(float, lambda x: 0 < x < 1, "a number strictly between 0 and 1")
count = _checked(int, lambda n: 1 <= n <= 1000, "a whole number from 1 to 1000")
_seed_value = _checked(int, lambda n: 0 <= n < 2**31, "a whole number from 0 to 2147483647")
_encoding = _checked(str, "a".encode, "the name of a text encoding, such as cp1251")


_FORMS = (
    "error, class-error:CLASS, balanced-error, balanced-error:CLASS,CLASS, "
    "cost:CLASS=5,CLASS=1, false-discovery:CLASS or selective-error:LEAD"
)


def add_risk(parser: argparse.ArgumentParser, *, target: bool) -> None:
    add = parser.add_argument_group("what is bounded").add_argument
    meaning = f"{_FORMS}; repeat it for several under one delta (default: error)"
    add("--risk", type=_risk, action="append", default=[], metavar="RISK", help=meaning)
    parser.set_defaults(target=None)
    if target:
        meaning = (
            "find the threshold that keeps --risk selective-error (the default) or "
            "false-discovery:CLASS at or below this rate"
        )
        add("--target", type=fraction, metavar="RATE", help=meaning)


def _risk(text: str) -> Any:
    """The risk. None is a selective error whose lead is left to `--target`."""
    from avgbound_jax import risks
    from avgbound_jax.tables.samples import label_of

    name, _, rest = text.partition(":")
    items = [item.strip() for item in next(csv.reader([rest], skipinitialspace=True))]
    try:
        match name.replace("_", "-"), bool(rest):
            case "error", False:
                return risks.error()
            case "class-error", True:
                return risks.class_error(label_of(rest))
            case "balanced-error", listed:
                return risks.balanced_error(map(label_of, items) if listed else None)
            case "cost", True if all("=" in item for item in items):
                pairs = [item.rpartition("=") for item in items]
                costs = {label_of(label.strip()): float(cost) for label, _, cost in pairs}
                if len(costs) < len(pairs):
                    raise ValueError("a class has two costs")
                return risks.cost(costs)
            case "false-discovery", True:
                return risks.false_discovery(label_of(rest))
            case "selective-error", has_lead:
                return risks.selective_error(float(rest)) if has_lead else None
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None
    raise argparse.ArgumentTypeError(f"must be {_FORMS}, got {text!r}")


_ABOUT = "PAC-Bayes generalization bounds on the error of voting classifiers."
_EXAMPLES = """\
examples:
  avgbound demo
  avgbound certify votes.csv --label truth
  avgbound fit table.csv --label outcome --out vote.json
  avgbound fit visits.csv --risk balanced-error --group patient --report report.html
  avgbound predict vote.json new.csv --out predictions.csv
  avgbound verify vote.json table.csv

avgbound COMMAND --help lists a command's options.
Compiled programs are kept in your cache folder, unless you set AVGBOUND_CACHE=0."""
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
    parser.add_argument("--weights", help=f"{NUMBERS} (default: the prior's own vote)")
    meaning = "hold for every number of rows, so that you may add rows until the bound is low"
    parser.add_argument("--anytime", action="store_true", help=meaning)
    add_voters(parser)
    add_certificate(parser)
    add_risk(parser, target=True)


def _learn(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=_VOTES)
    add_voters(parser)
    add_search(parser)
    add_certificate(parser)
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
        type=fraction,
        metavar="FRACTION",
        help="fraction of the rows that make the voters "
        "(default: as many as pay; 0.6 for trees, about 0.1 for stumps)",
    )
    add("--cuts", type=count, metavar="N", help="cuts a column (default: 32, or 10 for stumps)")
    add_repeatable(parser, "--categorical", "read this column as categories, and never as an id")
    add_dates(parser)
    add_search(parser)
    add_certificate(parser)
    add_risk(parser, target=True)


def _predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("saved", type=Path, metavar="VOTE", help=_SAVED)
    add("file", type=Path, metavar="FILE", help="a table with the same columns, or an .npz")
    add("--array", default="predictions", help="the array of an .npz (default: %(default)s)")
    add_repeatable(parser, "--copy", "copy this column, such as an id, to the output")
    add("--out", type=Path, metavar="FILE", help="write the CSV here instead of printing it")
    add_dates(parser)
    add_dialect(parser)


def _verify(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", type=Path, metavar="CERTIFICATE", help=_SAVED)
    parser.add_argument("file", type=Path, metavar="FILE", help="the file that was certified")
    python = parser.add_argument_group("for a certificate saved from Python")
    add_columns(python)
    add_positive(python)
    add_dialect(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    add_seed(parser)
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="save the votes and certificate")
