# Turns the figures of contrib/bench's rounds into tables, and into data for its plots.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def lower_is_better: IN("us", "ms", "%");

# One entry for each row, in the order first measured. `rounds` holds each round's figures by
# contender.
def rows:
    [inputs | split("\t")]
    | to_entries
    | group_by(.value[1:3])
    | sort_by(.[0].value[1], .[0].key)
    | map(map(.value) | .[0] as [$round, $tls, $name, $unit, $who, $value, $size] | {
        $tls, $name, $unit, $size,
        rounds: group_by(.[0]) | map(
            map({key: .[4], value: (.[5] | tonumber)}) | from_entries
            | .["better UCX"] = ([.["stock UCX", "tuned UCX"] | values]
                | if $unit | lower_is_better then min else max end))
    });

def figure($who): [.rounds[][$who] | values] | if length > 0 then median else null end;

def ratios($subject; $rival):
    .unit as $unit
    | [.rounds[] | select(.[$rival]) | .[$subject] / .[$rival]
        | if $unit | lower_is_better then 1 / . else . end];

def fixed($decimals):
    pow(10; $decimals) as $scale
    | (. * $scale | round) as $scaled
    | "\($scaled / $scale | floor)"
        + if $decimals > 0 then "." + "\($scale + $scaled % $scale)"[1:] else "" end;

def brief:
    if . == null then "-"
    else fixed(if . >= 100 then 0 elif . >= 10 then 1 elif . >= 1 then 2 else 3 end) end;

def aligned:
    (transpose | map(map(length) | max)) as $widths
    | .[]
    | to_entries
    | map((" " * ($widths[.key] - (.value | length)) // "") as $gap
        | if .key < 2 then .value + $gap else $gap + .value end)
    | join("  ");

# The arguments are the subject and its rivals.
def table:
    $ARGS.positional as $all
    | [["", "", "", $all[], "vs " + $all[1:][]]] + (rows | map([
        .tls, .name, .unit,
        (figure($all[]) | brief),
        (ratios($all[0]; $all[1:][]) | if length == 0 then "-"
            else "\(median | fixed(2)) (\(min | fixed(2)) to \(max | fixed(2)))" end)
    ]))
    | aligned;

# Each doubling of the size that costs Plait over a fifth of its bandwidth, round by round.
def cliffs:
    rows | map(select(.unit == "MiB/s")) | [.[:-1], .[1:]] | transpose[]
    | select(.[0].tls == .[1].tls)
    | (map([.rounds[].Plait]) | transpose | map(.[1] / .[0]) | median) as $kept
    | select($kept < 0.8)
    | "\(.[1].tls) \(.[1].name) has \($kept | fixed(2)) of the bandwidth of half that size";

# Two blocks for gnuplot, latency and bandwidth. The arguments are a transport and the contenders.
def curves:
    $ARGS.positional as [$tls]
    | $ARGS.positional[1:] as $all
    | rows as $rows
    | ("us", "MiB/s") as $unit
    | (["size", $all[]], ($rows[] | select(.tls == $tls and .unit == $unit) | [.size, figure($all[])])
        | @tsv), "", "";
