"""A time keeps its time of day, zone and unit in every spelling, in `time`, `edge_time` and `label_time`."""

import numpy as np
import pandas as pd
import pytest

from hypergnn.data.schema import Schema
from hypergnn.io.reader import read_graph, read_with_schema
from hypergnn.io.rows import conform_graph

pytestmark = pytest.mark.filterwarnings("error")

# Midnight, noon and a change to summer time lie among these.
TIMESTAMPS = pd.date_range("2024-03-27 00:05", periods=14, freq="720min", tz="UTC")
TIMESTAMPS += pd.to_timedelta(np.arange(14) // 2 * 97, "min")
SECONDS = np.array([timestamp.timestamp() for timestamp in TIMESTAMPS])
SERIALS = SECONDS / 86_400 + 25_569
NODES = pd.DataFrame({"id": range(14), "y": ["a", "b"] * 7})
EDGES = pd.DataFrame({"source": range(14), "target": np.roll(range(14), 1)})


def read_times(time, edge_time=None, label="y", **arguments):
    edges = EDGES.assign(sent=time if edge_time is None else edge_time)
    return read_graph(NODES.assign(at=time), edges, label=label, time="at", edge_time="sent", **arguments)


def format_timestamps(template, zone="UTC"):
    return [timestamp.strftime(template) for timestamp in TIMESTAMPS.tz_convert(zone)]


SPELLINGS = {
    template: format_timestamps(template)
    for template in [
        "%m/%d/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%m/%d/%Y,\u202f%I:%M\u202f%p",
        "%d/%m/%Y %Hh%M",
        "%d.%m.%Y %H.%M",
        "%d.%m.%Y, %H:%M:%S,000 Uhr",
        "%d-%b-%y %I.%M.%S.000000 %p",
        "%d%b%Y:%H:%M:%S",
        "%A, %B %d, %Y at %I:%M%p",
        "%H:%M %d/%m/%Y",
        "%I:%M %p - %d %b %Y",
        "%Y-%m-%d %I:%M %p",
        "%Y-%m-%d_%H-%M-%S",
        "%Y/%m/%d %H:%M UTC",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H:%M",
        "%Y%m%d%H%M%S",
        "%Y年%m月%d日%H時%M分",
    ]
}
SPELLINGS |= {
    template: format_timestamps(template, "Europe/Berlin")
    for template in [
        "%d/%b/%Y:%H:%M:%S %z",
        "%a %b %d %H:%M:%S %Z %Y",
        "%a %b %d %Y %H:%M:%S GMT%z (Central European Time)",
        "%Y-%m-%d %H:%M:%S %Z",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%Y-%m-%dT%H:%M%z[Europe/Berlin]",
        "%d.%m.%Y %H:%M Europe/Berlin",
    ]
}
SPELLINGS |= {
    "GMT-5": format_timestamps("%m/%d/%Y %I:%M %p GMT-5", "-05:00"),
    "categorical": pd.Categorical(format_timestamps("%m/%d/%Y %H:%M")),
    "serial": SERIALS,
    "serial text": SERIALS.astype(str),
    **{f"Unix 1e{power}": SECONDS.astype(int) * 10**power for power in (0, 3, 6, 9)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_gives_exact_times(spelling):
    nodes = NODES.assign(at=SPELLINGS[spelling], known=SPELLINGS[spelling])
    edges = EDGES.assign(sent=SPELLINGS[spelling])
    graph = read_graph(nodes, edges, label="y", time="at", edge_time="sent", label_time="known")
    for times in (graph.examples.cutoff_time, graph.edge_tables[0].time, graph.examples.label_time):
        assert times.tolist() == SECONDS.tolist()


@pytest.mark.parametrize("edge_spelling", ["Unix 1e0", "Unix 1e6", "serial", "%m/%d/%Y %H:%M"])
def test_each_time_column_has_its_own_unit(edge_spelling):
    graph = read_times(SPELLINGS["Unix 1e3"], SPELLINGS[edge_spelling])
    assert graph.edge_tables[0].time.tolist() == graph.examples.cutoff_time.tolist() == SECONDS.tolist()


@pytest.mark.parametrize(
    ("time", "edge_time", "message"),
    [
        (format_timestamps("%m/%d/%Y %H:%M XYZ"), None, '"at", row 0 .* A time must be'),
        (format_timestamps("%m/%d/%Y %H:%M Mars/Olympus"), None, '"at", row 0 .* A time must be'),
        (format_timestamps("%Y-%m-%d 25:%M"), None, '"at", row 0 .* A time must be'),
        (np.r_[SECONDS[:9], SECONDS[9:] * 1000], None, "row 9 .* mixes units"),
        (SECONDS, range(14), 'time= and edge_time=.*"at".*"sent"'),
        (range(14), SECONDS, 'time= and edge_time=.*"at".*"sent"'),
    ],
)
def test_time_that_is_not_fully_understood_is_refused(time, edge_time, message):
    with pytest.raises(ValueError, match=message):
        read_times(time, edge_time)


@pytest.mark.parametrize(("time", "scale"), [(SERIALS, 86_400), (SECONDS * 1000, 1e-3)])
def test_numeric_dates_take_delays_and_cuts_in_both_forms(time, scale):
    for delay in ("1D", 86_400 / scale):
        np.testing.assert_array_equal(read_times(time, label_time=delay).examples.label_time, SECONDS + 86_400)
    for cuts in (time[[8, 11]], TIMESTAMPS[[8, 11]].astype(str)):
        assert read_times(time).with_time_split(*cuts).split.val.tolist() == [8, 9, 10]


def test_counter_in_the_range_of_serial_dates_keeps_one_scale():
    counter = np.arange(14) * 4000
    for time, edge_time in [(counter, counter + 30_000 - counter // 2), (counter // 2 + 30_000, counter)]:
        graph = read_times(time, edge_time)
        assert (graph.edge_tables[0].time > graph.examples.cutoff_time).tolist() == (edge_time > time).tolist()


@pytest.mark.parametrize("schema", [read_times(range(14)).schema, Schema({"time": "at"})])
@pytest.mark.parametrize("time", [np.arange(14) + 40_000, SECONDS * 1000 + 1, np.arange(14) + 20_240_101])
def test_later_numbers_stay_numbers_if_the_fitted_ones_were(schema, time):
    graph = conform_graph(read_times(time), schema)
    assert graph.examples.cutoff_time.tolist() == graph.edge_tables[0].time.tolist() == time.tolist()
    assert conform_graph(graph, schema) is graph


def test_later_dates_after_a_fitted_counter_are_refused():
    with pytest.raises(ValueError, match="time= holds dates, but the model was fitted with numbers"):
        conform_graph(read_times(TIMESTAMPS), read_times(range(14)).schema)


@pytest.mark.parametrize(
    ("template", "day"), [("%d/%m/%Y %H:%M", "2024-04-05"), ("%m/%d/%Y %H:%M", "2024-05-04")]
)
def test_ambiguous_later_times_follow_the_fitted_order(template, day):
    schema = read_times(format_timestamps(template)).schema
    later = read_times("05/04/2024 14:30", label=None)
    replayed = read_with_schema(
        schema, NODES.assign(at="05/04/2024 14:30"), EDGES.assign(sent="05/04/2024 14:30"), label=None
    )
    for graph in (conform_graph(later, schema), replayed):
        times = {*graph.examples.cutoff_time, *graph.entities.time, *graph.edge_tables[0].time}
        assert times == {pd.Timestamp(f"{day} 14:30").timestamp()}
    for undecided in (read_times(TIMESTAMPS).schema, Schema({"time": "at"})):
        with pytest.raises(ValueError, match="day or the month"):
            conform_graph(later, undecided)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7:05", "48:30", "125:00.5"], [425, 2910, 7500.5]),
        (["7:05", "1:02:03", "-0:30"], [425, 3723, -30]),
        (["1 day, 0:00:05", "0 days 00:01:00", "-1 days +23:00:00"], [86_405, 60, -3600]),
        (["1h 30m", "45s", "2d 1h"], [5400, 45, 176_400]),
        (["2 hours", "1.5 mins", "0"], [7200, 90, 0]),
        (["PT1H30M", "P1D", "PT0.5S"], [5400, 86_400, 0.5]),
        (["2:30 PM", "12:15 am", "9:00 AM"], [52_200, 900, 32_400]),
    ],
)
def test_durations_become_seconds(cells, expected):
    graph = read_graph(pd.DataFrame({"card": 1, "length": cells}), label=None, links="card")
    assert graph.table["length"].tolist() == expected


def test_later_durations_keep_the_fitted_unit():
    def read_lengths(*cells):
        return read_graph(pd.DataFrame({"card": 1, "length": cells}), label=None, links="card")

    minutes, durations = read_lengths("5 min", "7 min"), read_lengths("5 min", "1 h")
    assert conform_graph(minutes, durations.schema).table["length"].tolist() == [300, 420]
    with pytest.raises(ValueError, match='fitted with "min"'):
        conform_graph(durations, minutes.schema)
