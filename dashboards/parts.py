"""Panels, links, variables and annotations, so that a dashboard is its titles and its queries."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

from grafana_foundation_sdk.builders import common as shared
from grafana_foundation_sdk.builders import (
    dashboard,
    prometheus,
    stat,
    statushistory,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

from dashboards import sql

PLUGIN = "grafana-clickhouse-datasource"
SOURCE = common.DataSourceRef(type_val=PLUGIN, uid="${datasource}")
PROMETHEUS = common.DataSourceRef(type_val="prometheus", uid="${datasource}")

_TIME_SERIES, _TABLE = 0, 1
# At this many points, a range of five hours or more has steps of a minute, and reads rollups.
_POINTS = 300
_STATE_COLOURS = {
    "red": ("critical", "failed", "held"),
    "orange": ("warning", "blocked", "waiting", "draining", "releasing", "silent"),
    "blue": ("info", "planned"),
    "green": ("healthy", "resolved"),
}


class _Query:
    """The SDK has no builder for ClickHouse."""

    def __init__(self, text: str, form: int) -> None:
        self._fields = {"rawSql": text, "format": form}

    def build(self) -> UnknownDataquery:
        fixed = {"refId": "A", "datasource": SOURCE, "editorType": "sql", "pluginVersion": "4.20.0"}
        return UnknownDataquery(fixed | self._fields)


class PromQL(NamedTuple):
    """A query for Prometheus. A plain string is SQL, for ClickHouse."""

    expression: str
    legend: str = ""  # Such as `{{node}}`.


Query = str | PromQL


def _target(query: PromQL, form: int) -> prometheus.Dataquery:
    target = prometheus.Dataquery().ref_id("A").datasource(PROMETHEUS).expr(query.expression)
    target.editor_mode(QueryEditorMode.CODE)
    if form == _TABLE:
        return target.format(PromQueryFormat.TABLE).instant()
    return target.format(PromQueryFormat.TIME_SERIES).range().legend_format(query.legend)


def _panel(builder: Any, title: str, query: Query, form: int, width: int, about: str) -> Any:
    if isinstance(query, PromQL):
        builder.datasource(PROMETHEUS).with_target(_target(query, form))
    else:
        builder.datasource(SOURCE).with_target(_Query(query, form))
    builder.title(title).span(width).height(8)
    return builder.description(about) if about else builder


def _drill(board: str, **fields: str) -> dict[str, str]:
    """A link that sets each of the board's variables from a field of the row or series."""
    values = {f"var-{name}": f"${{{field}:percentencode}}" for name, field in fields.items()}
    kept = "${datasource:queryparam}&${__url_time_range}"
    url = f"/d/rackwatch-{board}?{urlencode(values, safe='${}:')}&{kept}"
    return {"title": f"Open the {board}", "url": url}


def _thresholds(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    listed = [model.Threshold(value, colour) for value, colour in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(listed)


def figure(title: str, query: Query, unit: str = "none", alarm: str = "", about: str = "") -> Any:
    """One number, in a column `value`. From 1 up it has the colour `alarm`."""
    return (
        _panel(stat.Panel(), title, query, _TABLE, 4, about)
        .height(4)
        .unit(unit)
        .no_value("no data")
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(shared.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(_thresholds((None, "text"), *([(1, alarm)] if alarm else [])))
    )


def _over_time(builder: Any, title: str, query: Query, unit: str, width: int, about: str) -> Any:
    tooltip = shared.VizTooltipOptions().mode(common.TooltipDisplayMode.SINGLE)
    panel = _panel(builder, title, query, _TIME_SERIES, width, about)
    if isinstance(query, str):
        panel.display_name("${__field.labels.series}")
    return (
        panel.unit(unit)
        .interval("1s" if isinstance(query, str) and "_samples" in query else "1m")
        .max_data_points(_POINTS)
        .tooltip(tooltip.sort(common.SortOrder.NONE))
        .legend(shared.VizLegendOptions().show_legend(True).calcs([]))
    )


def lines(title: str, query: Query, unit: str, width: int = 12, about: str = "") -> Any:
    """In SQL, the columns are `time`, `series` and `value`."""
    panel = _over_time(timeseries.Panel(), title, query, unit, width, about)
    # Gaps shorter than this are a source's interval; longer ones are an outage, and must show.
    return panel.line_width(1).span_nulls(90_000)


def bars(title: str, query: Query, unit: str, width: int = 12, about: str = "") -> Any:
    """As `lines`, for amounts that add up."""
    return (
        _over_time(timeseries.Panel(), title, query, unit, width, about)
        .draw_style(common.GraphDrawStyle.BARS)
        .fill_opacity(80)
        .min(0)
        .no_value("none")
        .stacking(shared.StackingConfig().mode(common.StackingMode.NORMAL))
    )


def heat_map(title: str, query: str, about: str) -> Any:
    """A row of cells for each GPU. The columns are `time`, `node`, `series` and `value`."""
    panel = (
        _over_time(statushistory.Panel(), title, query, "celsius", 24, about)
        .height(26)
        .max_data_points(60)
        .per_page(144)
        .min(20)
        .max(90)
        .decimals(0)
        .show_value(common.VisibilityMode.AUTO)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.CONTINUOUS_BL_YL_RD))
    )
    link = _drill("node", node="__field.labels.node", gpu="__field.labels.series")
    panel.build().field_config.defaults.links = [link]
    return panel


def rows(
    title: str,
    query: Query,
    links: Sequence[str] = (),
    units: Mapping[str, str] = {},
    width: int = 24,
    about: str = "",
) -> Any:
    """A table. `links` names those of the columns `rack`, `node` and `gpu` that it has."""
    panel = _panel(table.Panel(), title, query, _TABLE, width, about).height(10).filterable(True)
    panel.no_value("none").inspect(True).color_scheme(
        dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text")
    )

    panel.cell_options(common.TableAutoCellOptions())
    panel.build().options.footer = None  # A default of the SDK's that Grafana has dropped.

    def override(column: str, **values: object) -> None:
        settings = [model.DynamicConfigValue(k.replace("_", "."), v) for k, v in values.items()]
        panel.override_by_name(column, settings)

    for column in links:
        names = ("node", "gpu") if column == "gpu" else (column,)
        link = _drill(names[0], **{name: f"__data.fields.{name}" for name in names})
        override(column, links=[link])
    for column, unit in units.items():
        override(column, unit=unit, decimals=1)
    colours = {word: {"color": c} for c, words in _STATE_COLOURS.items() for word in words}
    mappings = model.DynamicConfigValue("mappings", [{"type": "value", "options": colours}])
    cell = model.DynamicConfigValue("custom.cellOptions", {"type": "color-text"})
    return panel.override_by_regexp("/^(severity|state|status)$/", [mappings, cell])


def label_rows(title: str, expression: str, value: str = "", about: str = "") -> Any:
    """A table of Prometheus's series: their labels, and their values if that column is named."""
    hidden = {"Time": True, "Value": not value}
    options = {"excludeByName": hidden, "renameByName": {"Value": value} if value else {}}
    columns = model.DataTransformerConfig(id_val="organize", options=options)
    return rows(title, PromQL(expression), width=8, about=about).with_transformation(columns)


def choice(name: str, label: str, query: Query) -> dashboard.QueryVariable:
    """A variable with one value, as `sql.variable` takes. In PromQL, it is the label `name`."""
    variable = dashboard.QueryVariable(name)
    if isinstance(query, PromQL):  # Prometheus does not ask a remote store for a label's values.
        variable.datasource(PROMETHEUS).query(f"query_result({query.expression})")
        variable.regex(f'/{name}="(.*)"/')
    else:
        variable.datasource(SOURCE).query(query)
    return (
        variable.label(label)
        .multi(False)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def _annotations(incidents: str, drains: str) -> list[dashboard.AnnotationQuery]:
    """Grafana shows an annotation as HTML."""

    def actions(status: str) -> str:
        return f"""SELECT at AS time,
    encodeXMLComponent(concat(type, ' ', target, ', ', status, ': ', reason)) AS text, type AS tags
FROM actions FINAL WHERE type IN ('drain', 'release') AND status = '{status}'
    AND $__timeFilter(at) AND {drains} ORDER BY time DESC LIMIT 200"""

    opened = f"""SELECT opened_at AS time,
    encodeXMLComponent(concat(kind, ' on ', target, ': ', summary)) AS text, severity AS tags
FROM {sql.INCIDENTS} AND $__timeFilter(opened_at) AND {incidents} ORDER BY time DESC LIMIT 200"""
    return [
        dashboard.AnnotationQuery()
        .name(name)
        .icon_color(colour)
        .enable(True)
        .datasource(SOURCE)
        .target(_Query(query, _TABLE))
        for name, colour, query in (
            ("Incidents", "red", opened),
            ("Drains", "purple", actions("done")),
            ("Planned drains", "blue", actions("planned")),
        )
    ]


def board(
    name: str,
    panels: Sequence[Any],
    variables: Sequence[dashboard.QueryVariable] = (),
    incidents: str = "severity = 'critical'",
    drains: str = "1",
) -> model.Dashboard:
    """`incidents` and `drains` choose the rows of `incidents` and `actions` that it marks."""
    source = dashboard.DatasourceVariable("datasource").label("Data source").type(PLUGIN)
    others = dashboard.DashboardLink("Rackwatch").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        _frame(name, "rackwatch")
        .link(others.tags(["rackwatch"]).keep_time(True).include_vars(True))
        .variables([source.current(model.VariableOption(None, "Rackwatch", "rackwatch"))])
        .annotations(_annotations(incidents, drains))
    )
    return _filled(built, panels, variables)


def prometheus_board(
    name: str, panels: Sequence[Any], variables: Sequence[dashboard.QueryVariable]
) -> model.Dashboard:
    """Its tag keeps it out of the others' links, which would hand it their data source."""
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    return _filled(_frame(name, "rackwatch-prometheus").variables([source]), panels, variables)


def _frame(name: str, tag: str) -> dashboard.Dashboard:
    return (
        dashboard.Dashboard(f"Rackwatch: {name}")
        .uid(f"rackwatch-{name}")
        .tags([tag])
        .time("now-1h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
    )


def _filled(
    built: dashboard.Dashboard, panels: Sequence[Any], variables: Sequence[dashboard.QueryVariable]
) -> model.Dashboard:
    for variable in variables:
        built.with_variable(variable)
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    result = built.build()
    # The SDK gives these to every variable and link, though they suit only some.
    for each in result.templating.list_val:
        each.auto = each.auto_count = each.auto_min = None
    for link in result.links or ():
        link.placement = None
    return result
