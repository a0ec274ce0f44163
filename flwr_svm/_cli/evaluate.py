"""`flwr-svm evaluate`."""

from argparse import Namespace

from .._config.options import Options
from .._config.policy import UNRESTRICTED
from .._config.settings import reader_from
from .._config.study import Study
from .._model.model import load_model
from .._preprocessing.table import collected_notes
from .._report.findings import SCORE_NAMES, by_site, main_score
from .._report.report import Report
from .._report.results import prepare_folder, save_results
from .._report.text import note_lines, summary
from .._server.driver import Driver
from .._simulation.in_process import run_in_process
from .._simulation.splits import file_site_names
from .._site.site import Site
from .columns import show_table
from .terminal import given, say, show

_SITES_SHOWN = 25


def run(args: Namespace) -> None:
    model = load_model(args.model)
    driver = Driver(
        Options(study=args.study, positive=args.positive), model=model
    )
    reader = reader_from(
        given(args) | {"estimator": model._svm.params.kind.__name__},
        args.files,
        Study.of(args.study),
        log=say,
    )
    reader = reader.like(model._preprocessor)
    tests = zip(
        file_site_names(args.files),
        reader.each(reader.test_rows, args.files),
        strict=True,
    )
    if args.out:
        prepare_folder(args.out, has_model=False)
    sites = [Site(None, None, name, UNRESTRICTED, rows) for name, rows in tests]
    with collected_notes() as notes:
        run_in_process(driver, sites)
    report = driver.report
    report.warnings += [f"Of the test rows: {note.safe}." for note in notes]
    report.settings["command"] = args.typed
    show(summary(report))
    if len(args.files) > 1:
        show_site_scores(report)
    show_notes(report)
    if args.out:
        save_results(args.out, None, report)
        show(f"\nReport:  {args.out / 'report.html'}")


def show_notes(report: Report) -> None:
    lines = note_lines(report)
    if lines:
        show("\n".join(["", *lines]))


def show_site_scores(report: Report) -> None:
    if not (sites := dict(list(by_site(report).items())[:_SITES_SHOWN])):
        return
    name = main_score(report)
    texts = {
        site: {it.source: it.text(name) for it in own} for site, own in sites.items()
    }
    sources = list(dict.fromkeys(source for own in texts.values() for source in own))
    rows = [(site, *(own.get(it, "") for it in sources)) for site, own in texts.items()]
    show("")
    show_table([(SCORE_NAMES[name], *sources), *rows], "<" * (1 + len(sources)))
    for site, own in sites.items():
        for it in own:
            if name in it.undefined:
                show(f"  {site}, {it.source.lower()}: {it.undefined[name]}.")
