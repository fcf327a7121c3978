"""A source's raw, clean and warehouse assets: one step, so that its tables load in one transaction."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from lakehouse.config.days import ONE_DAY
from lakehouse.config.project import Source, Table
from lakehouse.core.interpreter import tuned_for_bulk_work
from lakehouse.errors import RETRY_DELAYS, UsageError
from lakehouse.hiding import without_values
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.orchestration import compat
from lakehouse.orchestration.backfills import SOURCE_STEP_TAG, Instance, first_detailed_day
from lakehouse.orchestration.checks import check_specs
from lakehouse.orchestration.dead_runs import mark_process
from lakehouse.orchestration.failed_days import days_failure
from lakehouse.orchestration.faults import RETRY_POLICY, reported_safely, storage_errors
from lakehouse.orchestration.naming import asset_key, daily_partitions, portal_link, source_name, step_name
from lakehouse.orchestration.requests import DAYS_A_RUN
from lakehouse.pipeline.outcomes import Cleaned, Failed, Layer, Warned
from lakehouse.pipeline.work import consecutive

if TYPE_CHECKING:
    from lakehouse.orchestration.reporting import Reporter

Layers = dict[Table[Any], set[Layer]]


class SourceRunConfig(dg.Config):
    refresh: bool = Field(False, description="Extract sealed days again, as new revisions.")
    replace: bool = Field(False, description="With refresh: drop row versions that the source no longer has.")
    closing: bool = Field(
        False,
        description="File whole-table copies under the day being sealed, then do the sweeps that are due.",
    )
    only_changes: bool = Field(
        False, description="Report only the tables that differ from the last such run."
    )


def build_source_assets(source: Source[Any]) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=step_name(source),
        description=source.config.description,
        specs=[_spec(layer, table) for table in source.tables.values() for layer in Layer],
        check_specs=check_specs(source),
        partitions_def=daily_partitions(source.project, source.start_date),
        backfill_policy=dg.BackfillPolicy.multi_run(DAYS_A_RUN),
        pool=source_name(source),
        retry_policy=RETRY_POLICY,
        can_subset=True,
        op_tags={SOURCE_STEP_TAG: source.name},
    )
    def assets(context: dg.AssetExecutionContext, config: SourceRunConfig) -> Iterator[Any]:
        yield from reported_safely(_materialize(source, context, config), source.project, source.name)

    return assets


def _spec(layer: Layer, table: Table[Any]) -> dg.AssetSpec:
    source = table.source
    summary, kind, parent = {
        Layer.RAW: ("as the source sent it", source.config.icon or source.config.type, None),
        Layer.CLEAN: ("flattened, typed and checked", "parquet", Layer.RAW),
        Layer.WAREHOUSE: (f"loaded by `{table.load}`", source.project.settings.warehouse.type, Layer.CLEAN),
    }[layer]
    return dg.AssetSpec(
        asset_key(layer, table),
        deps=[asset_key(parent, table)] if parent else [],
        # The graph shows only the key's last part, the first words of the description, and the kinds.
        description=f"{layer.capitalize()}: {summary}.\n\n{table.config.description or table}",
        group_name=source_name(source),
        kinds={layer.value, kind},
        owners=table.owners,
        metadata=portal_link(table)
        | ({"dagster/table_name": str(table)} if layer is Layer.WAREHOUSE else {}),
        skippable=True,
    )


def _materialize(
    source: Source[Any], context: dg.AssetExecutionContext, config: SourceRunConfig
) -> Iterator[Any]:
    from lakehouse.orchestration.events import day_warnings
    from lakehouse.orchestration.reporting import Reporter

    with tuned_for_bulk_work(), storage_errors(Path(context.instance.root_directory)):
        mark_process(context)
        compat.keep_connections(context.instance)
        chosen = context.selected_asset_keys | {
            check.asset_key for check in context.selected_asset_check_keys
        }
        every = {
            table: {each for each in Layer if asset_key(each, table) in chosen}
            for table in source.tables.values()
        }
        layers = {table: selected for table, selected in every.items() if selected}
        lake = open_lake(source.project)
        has_days = context.has_partition_key or context.has_partition_key_range
        days = [date.fromisoformat(day) for day in context.partition_keys] if has_days else None
        # Another class of instance has planned every day's checks, and would show them as skipped.
        is_brief = context.selected_asset_keys and isinstance(context.instance, Instance)
        detailed_from = first_detailed_day(max(days)) if days and is_brief else date.min
        reporter, failures = Reporter(context.instance, layers, lake, detailed_from), []
        # A step's outputs stand for all its days at once, so only a run of one day has them.
        outputs = {(key, str(days[0])) for key in chosen} if days and len(days) == 1 else set()
        with ExitStack() as stack:
            stack.callback(reporter.flush)
            outcomes = stack.enter_context(closing(_outcomes(source, layers, days, lake, context, config)))
            for outcome in reporter.without_repeats(outcomes) if config.only_changes else outcomes:
                if isinstance(outcome, Failed):
                    table = source.tables.get(outcome.subject.partition(".")[2])
                    failures.append(
                        Failed(outcome.subject, outcome.day, without_values(outcome.message, table))
                    )
                    context.log.error(str(failures[-1]))
                elif isinstance(outcome, Warned):
                    table = source.tables.get(outcome.subject.partition(".")[2])
                    context.log.warning(f"{outcome.subject}: {without_values(outcome.message, table)}")
                elif isinstance(outcome, Cleaned):
                    for warning in day_warnings(outcome):
                        context.log.warning(f"{outcome.table} {outcome.manifest.ds}: {warning}")
                yield from _selected(reporter.events(outcome), reporter, context, config, outputs)
        yield from _selected(reporter.held_back(failures), reporter, context, config, outputs)
        reporter.save()
    if failures:
        raise days_failure(failures)


def _outcomes(
    source: Source[Any],
    layers: Layers,
    days: list[date] | None,
    lake: Lake,
    context: dg.AssetExecutionContext,
    config: SourceRunConfig,
) -> Any:
    from lakehouse.orchestration.mirror import stored_checks
    from lakehouse.pipeline.extract.extractor import ExtractOptions
    from lakehouse.pipeline.isolation import run_tables
    from lakehouse.pipeline.recording import Recorder
    from lakehouse.pipeline.sweep.sweep import sweep_due

    if not context.selected_asset_keys:
        yield from (checked for table in layers for checked in stored_checks(table, days, lake))
        return
    if days is None:
        raise UsageError("Choose the days to materialize.")
    recorder = Recorder(
        f"load_{source.name}",
        list(layers),
        "dagster",
        context.run.run_id,
        set(days),
        first_layer=next(each for each in Layer if any(each in chosen for chosen in layers.values())),
        will_retry=context.retry_number < len(RETRY_DELAYS),
    )
    options = ExtractOptions(config.refresh, config.refresh and config.replace, config.closing)
    with recorder.recording():
        yield from (refused := list(_unready_days(layers, days, lake)))
        held = {(each.subject, each.day) for each in refused}
        work = {day: [table for table in layers if (str(table), day) not in held] for day in days}
        least = len(layers) if source.config.atomic else 1
        ready = {day: tables for day, tables in work.items() if len(tables) >= least}
        for tables, span in consecutive(ready):
            chosen = {table: layers[table] for table in tables}
            yield from recorder.noting(run_tables(chosen, span, options, recorder.id))
        # Of a schedule's runs, the one that has brought the source up to date.
        if config.closing and max(days) >= source.project.today() - ONE_DAY:
            loaded = [each for each in layers if layers[each] == set(Layer) and each not in recorder.failing]
            unscheduled = [each for each in loaded if not isinstance(each.config.sweep, str)]
            yield from recorder.noting(sweep_due(unscheduled, recorder.id))


def _unready_days(layers: Layers, days: list[date], lake: Lake) -> Iterator[Failed]:
    """A run of the later layers alone must not look well while `status` says that the day is not."""
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.pipeline.state import day_states

    for table in (each for each in layers if Layer.RAW not in layers[each]):
        with open_warehouse(table.source.project, lake) as warehouse:
            states = list(day_states(table, lake, warehouse, set(days), with_values=False))
        for state in states:
            if state.failed_layer is Layer.RAW or (
                state.failed_layer is Layer.CLEAN and Layer.CLEAN not in layers[table]
            ):
                yield Failed(str(table), state.day, state.error or "")
            elif state.clean and not state.is_cleaned and Layer.CLEAN not in layers[table]:
                yield Failed(
                    str(table), state.day, "The day is out of date. Materialize its clean asset too."
                )


def _selected(
    events: Iterator[Any],
    reporter: "Reporter",
    context: dg.AssetExecutionContext,
    config: SourceRunConfig,
    outputs: set[tuple[dg.AssetKey, str]],
) -> Iterator[Any]:
    for event in events:
        if not reporter.is_early(event):
            reporter.flush()
        if isinstance(event, dg.AssetCheckEvaluation):
            # Such a run selects no check, since Dagster would write an event for each before it starts.
            is_wanted = config.only_changes and event.asset_key in context.selected_asset_keys
            yield from (
                [event] if is_wanted or event.asset_check_key in context.selected_asset_check_keys else []
            )
        elif event.asset_key not in context.selected_asset_keys:
            continue
        elif reporter.is_early(event):
            reporter.store(context.run, event)
        elif isinstance(event, dg.AssetMaterialization) and (event.asset_key, event.partition) in outputs:
            outputs.remove((event.asset_key, str(event.partition)))
            version = dg.DataVersion((event.tags or {})[compat.DATA_VERSION])
            yield dg.MaterializeResult(
                asset_key=event.asset_key, metadata=event.metadata, data_version=version
            )
        else:
            yield event
