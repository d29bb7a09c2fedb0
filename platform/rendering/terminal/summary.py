"""Prints results as tables and findings: test scores, adaptation, latents and the verdict."""

from collections import Counter
from collections.abc import Iterator, Mapping

import pandas as pd
from rich.console import Console
from rich.text import Text

from shiftlab.adaptation.records import AdaptationResult
from shiftlab.analysis.comparisons import adaptation_changes, best_models, by_method, oracle_losses
from shiftlab.analysis.estimates import MISSING, Estimates, describe_seeds, estimates, worst_domain
from shiftlab.analysis.invariance import INVARIANCE, invariance_finding
from shiftlab.analysis.reliance import findings
from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import search_findings
from shiftlab.analysis.slices import by_agent, families
from shiftlab.analysis.verdict import Verdict, short_verdict
from shiftlab.envs.domain import Domain
from shiftlab.metrics.regions import AREA, COVERED, END_NLL
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.rendering.breakdowns import GAIN, Breakdowns, three_digits
from shiftlab.rendering.replays import sweep_tables
from shiftlab.rendering.terminal.console import line, say, show, show_table
from shiftlab.rendering.terminal.plots import show_plot
from shiftlab.storage.migrations import OLD, OLD_SCORES, retraining_advice
from shiftlab.storage.run import Run
from shiftlab.storage.splits import is_mean

MAX_DETAILED_DOMAINS = 3
"""With more domains, the screen has no room for MMD² and NLL. They are in `results.csv`."""
LARGE_K = 20
"""Best-of-K is optimistic above this K, so the error of a single forecast is shown too."""
LEAK_WARNING = (
    "The {} channel leaks the future by design. A gain from it shows adaptation at work, "
    "and is no real-world accuracy."
)
WEIGHTS_KEPT = {False: "Tuning gained nothing", True: "Standardising the channels was enough"}
LATENT_LABELS = {
    "weak_mcc@paper": "weak MCC, as GCRL's authors",
    "strong_mcc@paper": "strong MCC, as GCRL's authors",
    "weak_mcc": "weak MCC, on other scenes",
    "strong_mcc": "strong MCC, dimensions matched",
    **{f"{each}@alone": f"{each.metric.label} from it alone" for each in Scorer().family()},
    **{f"{each}@all": f"{each.metric.label} from all latents" for each in Scorer().family()},
}


def show_summary(console: Console, run: Run, next_step: tuple[str, str] | None = None) -> None:
    """Show a sweep's verdict, scores and findings, and then the purpose and line of a command.

    The plot repeats the table, so it is left out if it would push the verdict off the screen.
    """
    if not _has_sweep_scores(results := Results.of(run)):
        return
    (headline, reason), found = short_verdict(results), list(_findings(results))
    if finding := invariance_finding(results):
        found.append(f"{INVARIANCE}: {finding}")

    def show_all(plot: bool) -> None:
        say(console, f"{headline} {reason}".strip(), "bold")
        _show_sweep(console, run, results, found, plot)
        if next_step:
            say(console, f"Saved in {run}. Next, {next_step[0]}:")
            console.print(Text(next_step[1], "cyan"), soft_wrap=True)  # one line, to be pasted
        else:
            say(console, f"Saved in {run}", "dim")

    def plot_fits() -> bool:
        with console.capture() as captured:
            show_all(plot=True)
        return len(Text.from_ansi(captured.get()).wrap(console, console.width)) < console.height

    show_all(plot=not results.split_places and plot_fits())


def show_results(console: Console, run: Run) -> None:
    """Show a sweep's scores, and the findings that the whole verdict does not give."""
    if _has_sweep_scores(results := Results.of(run)):
        _show_sweep(console, run, results, list(_findings(results)), plot=True)
        say(console, f"Saved in {run}", "dim")


def _has_sweep_scores(results: Results) -> bool:
    return bool(results.models and set(results.sweep_domains) & set(results.domains))


def _sweep_scores(results: Results) -> pd.DataFrame:
    scores = results.scores[results.scores.domain.isin(results.sweep_domains)]
    return pd.concat([scores[scores.model == model] for model in results.models])


def _findings(results: Results) -> Iterator[str]:
    """Yield the sentences below a sweep's tables."""
    scores = _sweep_scores(results)
    if results.split_places:
        scores = scores[scores.domain.map(is_mean)]
    else:
        yield from findings(results.probes, results.models)
    yield from search_findings(results)
    yield from oracle_losses(scores, results.plans, results.scorer)


def _show_sweep(console: Console, run: Run, results: Results, found: list[str], plot: bool) -> None:
    if results.split_places:
        _show_splits(console, Breakdowns.of(results, results.sweep_domains))
    else:
        _show_domains(console, results, _sweep_scores(results), results.sweep_domains, plot)
    for table in sweep_tables(results, results.sweep_domains)[:1]:
        show(console, table)
    for finding in found:
        say(console, finding)
    if ends := run.manifest.get("ends"):
        say(console, f"Tested on the end of the training tracks, after a gap: {', '.join(ends)}")
    if results.sweep_domains[0].endswith(OLD):
        say(console, f"{OLD_SCORES} {retraining_advice(run)}", "yellow")


def show_scores(console: Console, results: Results, table: pd.DataFrame) -> None:
    """Show the scores that `evaluate` returned. Over splits, add the means that they make up."""
    domains = list(table.domain.unique())
    if results.split_places:
        means = [name for name, parts in results.means.items() if parts.keys() <= set(domains)]
        own = (s.joined_name(n) for s in results.splits for n in s.run.manifest["test_domains"])
        shown = [*domains, *means]
        if set(domains) == set(own):  # as short as the sweep's summary
            shown = [domain for domain in results.sweep_domains if domain in shown]
        scores = results.scores[results.scores.model.isin(table.model)]
        _show_splits(console, Breakdowns(results, scores, list(table.model.unique()), shown))
    else:
        _show_domains(console, results, table, domains)


def _show_domains(
    console: Console, results: Results, table: pd.DataFrame, domains: list[str], plot: bool = True
) -> None:
    """Show each model's error in each domain, and further metrics for its worst domain."""
    scorer = results.scorer
    errors = estimates(table, scorer)
    details: dict[str, Mapping[str, Mapping[str, object]]]
    details = {label: estimates(table, each) for label, each in _detail_rows(scorer).items()}
    if len(domains) <= MAX_DETAILED_DOMAINS:
        details |= _region_rows(table) | _distribution_rows(table)
    best = {domain: best_models(errors, domain, results.oracles) for domain in domains}
    columns = {}
    for model, row in errors.items():
        worst = worst_domain(row)
        all_equal = len({f"{each.mean:.4g}" for each in row.values()}) == 1 < len(row)
        columns[model] = [
            *(line(str(row.get(d, MISSING)), "green" * (model in best[d])) for d in domains),
            line("all equal" if all_equal else worst, "bold"),
            *(detail.get(model, {}).get(worst, "") for detail in details.values()),
        ]
    _show_heading(console, results, table, scorer)
    show_table(console, ["domain", *domains, "worst", *details], columns)
    if " MMD²" in details:
        samples = "agents" if (table.metric == "mmd2@agent").any() else "scenes"
        test = f"; a small p: further from the truth than {table.model.iloc[0]}"
        say(console, f"MMD² ×10³ over {samples}{test * (' its p' in details)}", "dim")
    if scorer.sampler.count(results.best_of) > LARGE_K:
        say(console, (single := scorer.using(Sampler.SINGLE)).describe(), "bold")
        found = estimates(table, single)
        columns = {m: [found[m].get(domain, MISSING) for domain in domains] for m in found}
        show_table(console, ["domain", *domains], columns)
    if plot and len(domains) > 1:
        show_plot(console, errors, domains)
    last_of_place = {Domain.named(domain).place: domain for domain in domains}
    tables = Breakdowns(results, table, list(errors), list(last_of_place.values()))
    if tables.kinds or tables.histories:
        show(console, tables.by_family())
        _show_groups(console, tables)


def show_adaptation(console: Console, result: AdaptationResult) -> None:
    """Show a column and a curve for each model and method."""
    run, target, table = result.run, result.target, result.table
    scorer, shots = run.experiment.scorer, sorted(table.shots.unique())
    label, in_source, most = scorer.metric.label, f"{scorer}@source", shots[-1]

    def at_most_shots(metric: object) -> dict[str, str]:
        return {name: str(curve[most]) for name, curve in by_method(table, metric).items()}

    def changes(metric: object) -> dict[str, str]:
        return {name: f"{each:+z.0%}" for name, each in adaptation_changes(table, metric).items()}

    scorers = _detail_rows(scorer)
    if scorer.sampler is not Sampler.SINGLE:
        scorers[f" single {label}"] = scorer.using(Sampler.SINGLE)
    details = {
        f"change at {most}": changes(scorer),
        **{name: at_most_shots(each) for name, each in scorers.items()},
        " coverage": at_most_shots(COVERED),
        f" source {label}": at_most_shots(in_source),
        "  its change": changes(in_source),
        " seconds": {name: f"{each:.1f}" for name, each in result.seconds(most).items()},
    }
    errors = by_method(table, scorer)
    columns = {
        name: [*(curve.get(n, "") for n in shots), *(row.get(name, "") for row in details.values())]
        for name, curve in errors.items()
    }
    say(console, f"Adapting {run} to {target}", "bold")
    _show_heading(console, Results.of(run), table, scorer)
    show_table(console, ["scenes", *map(str, shots), *details], columns)
    show_plot(console, errors, shots)
    saved_points = [p for p in result.points if p.shots and p.method == "default"]
    for standardised, reason in WEIGHTS_KEPT.items():
        own = (p for p in saved_points if not p.tuned and p.standardised == standardised)
        kept = Counter(f"{p.model} at {p.shots}" for p in own)
        if names := ", ".join(f"{name} ({count}×)" for name, count in kept.items()):
            say(console, f"{reason} on held-out scenes, so the weights were kept: {names}")
    if names := ", ".join(dict.fromkeys(p.model for p in saved_points if p.holds_tracks)):
        say(console, f"These adapted models hold tracks of the site: {names}")
    if (tested := result.tested) != target:
        say(console, f"Adapted on the earlier half of {target.place}, and scored on {tested}")
    for channel in target.leaking_channels:
        say(console, LEAK_WARNING.format(channel), "yellow")
    saved = "adaptation.csv" + ", adapted/" * ("default" in set(table.method))
    pictures = result.pictures[0].parent.relative_to(run.path)
    say(console, f"Saved {saved} and {pictures}/ in {run}", "dim")


def show_identifiability(console: Console, results: Results, table: pd.DataFrame) -> None:
    """Show a column for each latent of each model."""
    names = table.filter(["holdout", "trained_on", "model", "name"])
    named = table.assign(model=names.agg(" ".join, axis=1))
    metrics, found = list(table.metric.unique()), estimates(named, None, "metric")
    columns = {latent: [row.get(m, "") for m in metrics] for latent, row in found.items()}
    labels = [
        LATENT_LABELS.get(m, m.replace("r2_", "R² for ").replace("@test", ", test domains"))
        for m in metrics
    ]
    say(console, f"Latents on the validation scenes, {describe_seeds(table)}", "bold")
    show_table(console, ["", *labels], columns)
    say(console, f"Errors are joint best-of-{results.best_of}, in {results.unit}")
    if "weak_mcc" not in metrics:
        say(console, "MCC compares seeds. Run the sweep again with seeds=2 or more", "yellow")


def show_verdict(console: Console, verdict: Verdict, title: str = "") -> None:
    console.print()
    say(console, f"{title}: " * bool(title) + verdict.headline, "bold")
    for topic, text in verdict.points:
        say(console, f"{topic}: {text}")


def _show_heading(console: Console, results: Results, table: pd.DataFrame, scorer: Scorer) -> None:
    diverse = ", diverse sampler" * (scorer.sampler is Sampler.DIVERSE)
    say(console, f"{results.heading(scorer)}, {describe_seeds(table)}{diverse}", "bold")


def _detail_rows(scorer: Scorer) -> dict[str, Scorer]:
    """Return the scorers that are shown below a table's main one, by the label of their row."""
    rows = {f" its {each.metric.label}": each for each in scorer.family() if each != scorer}
    if scorer.sampler is Sampler.DIVERSE:
        rows[f" iid {scorer.metric.label}"] = scorer.using(Sampler.INDEPENDENT)
    return rows


def _region_rows(table: pd.DataFrame) -> dict[str, dict[str, dict[str, str]]]:
    """Return the rows for the regions' coverage and area, if any model has them."""
    rows = {
        " coverage": (COVERED, "{:.0%}".format),
        " its area": (AREA, three_digits),
    }
    return {
        label: {m: {d: text(each.mean) for d, each in row.items()} for m, row in found.items()}
        for label, (metric, text) in rows.items()
        if (found := estimates(table, metric))
    }


def _distribution_rows(table: pd.DataFrame) -> dict[str, Estimates]:
    """Return the rows for MMD², NLL and sign accuracy, where any model has them."""
    squared = table.replace({"metric": {"mmd2@agent": "mmd2"}})
    found = {
        " MMD²": estimates(squared.assign(value=1000 * table.value), "mmd2"),
        " its p": estimates(table, f"mmd2_p@{table.model.iloc[0]}"),
        " NLL": estimates(table, "nll"),
        " end NLL": estimates(table, END_NLL),
        " signs": estimates(table, "sign_accuracy"),
    }
    return {label: values for label, values in found.items() if values}


def _show_splits(console: Console, tables: Breakdowns) -> None:
    """Show a table for each family of metrics, such as the joint ADE / FDE, the run's own first."""
    for scorer in families(tables.results.scorer):
        show(console, tables.by_place(scorer))
    if tables.results.pairs and len(tables.domains) > 1 and (model := tables.best_trained()):
        show(console, tables.matrix(model))
    if tables.has_gains:
        say(console, GAIN, "dim")
    if (regions := tables.regions()).rows:
        show(console, regions)
    _show_groups(console, tables)


def _show_groups(console: Console, tables: Breakdowns) -> None:
    scorer = tables.results.scorer
    if tables.kinds:
        show(console, tables.by_kind([scorer], scorer))
        if (regions := tables.regions(kinds=True)).rows:
            show(console, regions)
    if tables.histories:
        show(console, tables.by_history(by_agent(scorer)))
        if len(tables.domains) > 1:
            say(console, tables.history_domains, "dim")
