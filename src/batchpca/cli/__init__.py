"""The `batchpca` command."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import batchpca as bp
from batchpca.cli import formats, writing
from batchpca.cli.analysis import Analysis, analyse, fitting_kernels
from batchpca.cli.options import Options, parse
from batchpca.cli.reading import read
from batchpca.cli.terminal import tell

_FORMATS = {"table": formats.as_table, "csv": formats.as_csv, "json": formats.as_json}


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(sys.argv[1:] if argv is None else argv)
    try:
        if options.show_config:
            bp.show_config()
        else:
            _run(options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        # The readers and back ends raise many types, and none should end in a traceback.
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
        source = "standard input" if options.file == "-" else options.file
        tell(text if options.show_config else f"{source}: {text}")
        return 1
    return 0


def _run(options: Options) -> None:
    writing.check_targets(options)
    if options.plot:
        from batchpca.cli import picture

        picture.check(options.plot)
    dataset = read(options)
    with fitting_kernels(dataset, options):
        _write(analyse(dataset, options), options)


def _write(analysis: Analysis, options: Options) -> None:
    is_long = analysis.size > formats.MOST_ITEMS_SHOWN
    if options.format == "table" and is_long and not options.output:
        report = formats.as_summary(analysis)
    else:
        report = _FORMATS[options.format](analysis)
    files: dict[Path, Iterable[bytes]] = {}
    if options.output:
        files[options.output] = map(str.encode, report)
    if options.scores:
        files[options.scores] = map(str.encode, formats.scores_as_csv(analysis))
    if options.plot:
        from batchpca.cli import picture

        files[options.plot] = [picture.draw(analysis, options.plot)]
    writing.write_files(files)
    if not options.output:
        writing.write_stdout(report)
