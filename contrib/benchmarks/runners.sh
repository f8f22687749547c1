# shellcheck shell=bash
# Runs the programs that contrib/bench compares, and keeps their figures.
# shellcheck disable=SC2154 # contrib/bench sets the options

RUN_LIMIT=300 # seconds; with --foreground, Ctrl-C still reaches what timeout runs

# record ROW UNIT WHO VALUE [SIZE]
record() {
    [[ $4 =~ ^[0-9] ]] || die "$3 gave no figure for $1"
    printf '%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$round" "$tls" "$1" "$2" "$3" "$4" "${5-}" >>"$results"
}

# in_rounds DEFAULT_ROUNDS FUNCTION WHO...: calls the function for each contender and transport.
# The first to run changes from round to round, so that none always follows the same one.
in_rounds() {
    local count=${rounds:-$1} function=$2 contenders=("${@:3}") turn
    for ((round = 1; round <= count; round++)); do
        for tls in ${transports//,/ }; do
            # shm is what Plait picks with every transport enabled, so it runs that way.
            export PLAIT_TLS=${tls/shm/all} UCX_TLS=${tls/shm/sm},self
            for turn in "${!contenders[@]}"; do
                "$function" "${contenders[(turn + round) % ${#contenders[@]}]}"
            done
        done
    done
    unset PLAIT_TLS UCX_TLS
}

# query FILTER [JQ ARGUMENT...]: runs a filter of report.jq over the section's figures.
query() {
    jq -nrR -L "$root/contrib/benchmarks" "include \"report\"; $1" "$results" "${@:2}"
}

# report SUBJECT [RIVAL...]: prints the table.
report() {
    query table --args "$@"
}

# perf FILTER ARGUMENT...: runs plait_perf, checks which transport it used, and filters its results.
perf() {
    # Not a pipe: jq takes a core for long enough, as it starts, to spoil a measurement.
    local json
    json=$(timeout --foreground $RUN_LIMIT "$build/plait_perf" --json --quiet "${@:2}")
    jq -r --arg tls "$tls" "if (.lanes | max_by(.bytes_sent).transport) == \$tls
        then .results | $1 else error(\"plait_perf did not use \" + \$tls) end" <<<"$json"
}

# ---- ucx_perftest ----

PERFTEST_SECONDS=0.06
declare -A last_rate

perftest_environment() {
    case $1:$tls in
    Plait:*) environment=("LD_PRELOAD=$build/src/compat/.libs/libucp.so.0") ;;
    tuned*:shm) environment=(UCX_RNDV_THRESH=inf UCX_MM_SEG_SIZE=32k) ;;
    tuned*:tcp) environment=(UCX_RNDV_THRESH=inf UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k) ;;
    *) environment=() ;;
    esac
    [ "$1" != Plait ] || [ -e "${environment[0]#*=}" ] ||
        die "$build has no libucp.so.0: configure it again, now that libucx-dev is installed"
}

# ucx_perftest takes counts, not times, so each case's count follows from its last rate.
write_batch() {
    local name
    for name in "${@:2}"; do
        awk -v test="${name%:*}" -v size="${name#*:}" -v rate="${last_rate[$1 $tls $name]-}" \
            -v seconds="$PERFTEST_SECONDS" 'BEGIN {
                n = 3 + (rate == "" ? 8e6 / (size + 4000) : rate * seconds / (test ~ /_lat/ ? 2 : 1))
                printf "%s:%s -t %s -s %s -n %d -w %d\n", test, size, test, size, n, n / 5 + 1 }'
    done >"$output/batch"
}

# run_batch WHO TEST:SIZE...: runs the cases in one pair of processes, and updates last_rate.
run_batch() {
    local environment server name rate port=$((10000 + RANDOM % 20000))
    perftest_environment "$1"
    write_batch "$@"
    local command=(timeout --foreground "$RUN_LIMIT" env "${environment[@]}" "$ucx/bin/ucx_perftest"
        -p "$port" -b "$output/batch" -f -v)

    "${command[@]}" -c "${cpus#*,}" >"$output/server.log" 2>&1 &
    server=$!
    while [ -z "$(ss -Hltn "sport = $port")" ] && kill -0 $server 2>/dev/null; do
        sleep 0.02
    done
    quietly "$output/client.log" "${command[@]}" -c "${cpus%,*}" 127.0.0.1
    wait $server || die "ucx_perftest's server failed on $1: $(tail "$output/server.log")"

    for name in "${@:2}"; do
        # The count over the whole run, of which the rate is exact when high and the time when low.
        rate=$(awk -F, -v name="$name" '$1 == name { printf "%.4f", ($9 > 1e4 ? $9 : 1e6 / $5) }' \
            "$output/client.log")
        [ -n "$rate" ] || die "ucx_perftest gave no figure for $name on $1; see $output/client.log"
        last_rate[$1 $tls $name]=$rate
    done
}

size_name() {
    numfmt --to=iec-i --suffix=B --format=%.0f "$1" | sed 's/[0-9]*/& /'
}

# perftest WHO TEST:SIZE...: records a latency, a rate or a bandwidth for each case.
perftest() {
    local name size unit formula
    [ -n "${last_rate[$1 $tls ${*: -1}]-}" ] || run_batch "$@"
    run_batch "$@"
    for name in "${@:2}"; do
        size=${name#*:}
        if [[ $name == *_lat:* ]]; then
            unit=us formula='1e6 / rate'
        elif [ "$size" -le 8 ] && [ "$section" != sweep ]; then
            unit=M/s formula='rate / 1e6'
        else
            unit=MiB/s formula="rate * $size / 2^20"
        fi
        record "${name%:*} $(size_name "$size")" $unit "$1" \
            "$(awk -v rate="${last_rate[$1 $tls $name]}" "BEGIN { print $formula }")" "$size"
    done
}

# ---- Two connected workers with nothing to do ----

# Starts a copy from a pipe that stays open, and returns once a first line has gone through it.
start_idle_pair() {
    local line
    exec {from_receiver}< <(exec "$build/plait_cp" --quiet --listen 127.0.0.1:0 - 2>&1)
    receiver=$!
    read -r -t 30 -u "$from_receiver" line || die "plait_cp did not start"
    exec {to_sender}> >(exec "$build/plait_cp" --quiet - "${line##* }")
    sender=$!
    echo connected >&"$to_sender"
    if ! read -r -t 30 -u "$from_receiver" line || [ "$line" != connected ]; then
        kill $receiver $sender
        die "plait_cp did not connect: $line"
    fi
}

stop_idle_pair() {
    exec {to_sender}>&- {from_receiver}<&-
    wait "$sender" "$receiver" || true
}
