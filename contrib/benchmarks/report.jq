# Turns the figures of contrib/bench's rounds into tables, and into data for its plots.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def lower_is_better: IN("us", "ms", "%");

# One entry for each row, in the order first measured. `rounds` holds each round's figures by
# contender, and its placement.
def rows:
    [inputs | split("\t")]
    | to_entries
    | group_by(.value[1:3])
    | sort_by(.[0].value[1], .[0].key)
    | map(map(.value) | .[0] as [$round, $tls, $name, $unit, $who, $value, $size] | {
        $tls, $name, $unit, $size,
        rounds: group_by(.[0]) | map(
            .[0][7] as $placement
            | map({key: .[4], value: (.[5] | tonumber)}) | from_entries
            | .placement = $placement
            | .["better UCX"] = ([.["stock UCX", "tuned UCX"] | values]
                | if $unit | lower_is_better then min else max end))
    });

def placements_of_rows: [.[].rounds[].placement | select(. != "")] | unique | reverse;

def placed($placement):
    map(.rounds |= map(select(.placement == $placement)) | select(.rounds != []));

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

def table_of_rows($title):
    $ARGS.positional as $all
    | [["", $title, "", "rounds", $all[], "vs " + $all[1:][]]] + (map([
        .tls, .name, .unit, "\(.rounds | length)",
        (figure($all[]) | brief),
        (ratios($all[0]; $all[1:][]) | if length == 0 then "-"
            else "\(median | fixed(2)) (\(min | fixed(2)) to \(max | fixed(2)))" end)
    ]))
    | aligned;

# The arguments are the subject and its rivals. Each placement gets its own table.
def table:
    rows
    | (placements_of_rows | if . == [] then "" else .[] end) as $one
    | "", (placed($one) | table_of_rows($one));

# Each doubling of the size that costs Plait over a fifth of its bandwidth.
def cliffs:
    rows | map(select(.unit == "MiB/s" and (.size | tonumber | log2 | . == floor)))
    | [.[:-1], .[1:]] | transpose[]
    | select(.[0].tls == .[1].tls)
    | (.[0].rounds | map(.placement) | unique[]) as $placement
    | placed($placement) | select(length == 2)
    | (map(figure("Plait")) | .[1] / .[0]) as $kept
    | select($kept < 0.8)
    | "\(.[1].tls) \(.[1].name) (\($placement)) has \($kept | fixed(2)) of the bandwidth of half that size";

# The placements that have both a latency and a bandwidth to draw.
def drawable:
    . as $rows
    | placements_of_rows
    | map(select(. as $one | $rows | placed($one) | map(.unit) | unique | length == 2));

# The argument is a transport.
def placements: rows | map(select(.tls == $ARGS.positional[0])) | drawable | join(" ");

# Two blocks for gnuplot for each placement, latency and bandwidth. The arguments are a transport and
# the contenders.
def curves:
    $ARGS.positional as [$tls]
    | $ARGS.positional[1:] as $all
    | rows | map(select(.tls == $tls))
    | placed(drawable[]) as $rows
    | ("us", "MiB/s") as $unit
    | (["size", $all[]], ($rows[] | select(.unit == $unit) | [.size, figure($all[])])
        | @tsv), "", "";
