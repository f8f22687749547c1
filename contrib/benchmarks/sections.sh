# shellcheck shell=bash
# What each section of contrib/bench measures.
# shellcheck disable=SC2154 # contrib/bench sets the options

LIBRARIES=(Plait "stock UCX" "tuned UCX")

# Latencies are means, as the floor reads no clock within its loop.
basic_round() {
    local name value
    case $1 in
    Plait)
        record "tag_lat 8 B" us Plait "$(perf '.[0].latency.mean_us' -c "$cpus" -m latency -s 8)"
        record "tag_bw 8 B" M/s Plait "$(perf '.[0].rate.per_second / 1e6' -c "$cpus" -m rate -s 8)"
        record "tag_bw 1 MiB" MiB/s Plait "$(perf '.[0].rate.mib_per_second' -c "$cpus" -m rate -s 1M)"
        ;;
    floor)
        "$output/floor" "$tls" "${cpus%,*}" "${cpus#*,}" >"$output/floor.log"
        while read -r name value; do
            case $name in
            latency_us) record "tag_lat 8 B" us floor "$value" ;;
            messages_per_second) record "tag_bw 8 B" M/s floor "$(jq -n "$value / 1e6")" ;;
            mib_per_second) record "tag_bw 1 MiB" MiB/s floor "$value" ;;
            esac
        done <"$output/floor.log"
        ;;
    *) PERFTEST_SECONDS=0.2 perftest "$1" tag_lat:8 tag_bw:8 tag_bw:1048576 ;;
    esac
}

section_basic() {
    in_rounds 7 basic_round Plait "stock UCX" floor
    report Plait "stock UCX" floor
}

lists_round() {
    local list contiguous
    read -r list contiguous <<<"$(perf 'map(.rate.mib_per_second) | @tsv' \
        -c "$cpus" -m rate -t "$1-list" -b 100000 -s 4k -n 2)"
    record "$1 100,000 x 4 KiB" MiB/s list "$list"
    record "$1 100,000 x 4 KiB" MiB/s contiguous "$contiguous"
}

section_lists() {
    in_rounds 7 lists_round put get
    report list contiguous
}

# small_messages LABEL WHO [ARGUMENT...]
small_messages() {
    local latency rate
    read -r latency rate <<<"$(perf '.[0] | [.latency.mean_us, .rate.per_second / 1e6] | @tsv' \
        -c "$cpus" -s 8 "${@:3}")"
    record "$1, latency" us "$2" "$latency"
    record "$1, rate" M/s "$2" "$rate"
}

matching_round() {
    small_messages "receives posted" "$1" --posted "${1/,/}"
    small_messages "messages waiting" "$1" --waiting "${1/,/}"
}

section_matching() {
    in_rounds 7 matching_round 100,000 10
    report 100,000 10
}

cpu_ns() {
    cut -d ' ' -f 1 "/proc/$1/schedstat"
}

idle_round() {
    local before seconds=2
    start_idle_pair
    before=$(cpu_ns "$receiver")
    sleep $seconds
    record "asleep, share of a core" % Plait \
        "$(jq -n "($(cpu_ns "$receiver") - $before) / $seconds / 1e7")"
    stop_idle_pair
}

section_idle() {
    in_rounds 7 idle_round Plait
    report Plait
}

# The four processes are left to the scheduler, on the two CPUs.
yield_round() (
    export "${1?}"
    small_messages "2 on 2 cores" "$1"
    taskset -pc "$cpus" $BASHPID >/dev/null
    perf '.[0].latency.mean_us' -m latency -s 8 -d 0.5 >"$output/first" &
    perf '.[0].latency.mean_us' -m latency -s 8 -d 0.5 >"$output/second"
    wait $!
    record "4 on 2 cores, latency" us "$1" "$(jq -s 'add / 2' "$output/first" "$output/second")"
)

section_yield() {
    in_rounds 7 yield_round PLAIT_YIELD=y PLAIT_YIELD=n
    report PLAIT_YIELD=y PLAIT_YIELD=n
}

# The receiver prints its error just after its error callback has run.
kill_round() {
    local start line
    start_idle_pair
    start=$EPOCHREALTIME
    kill -KILL "$sender"
    read -r -t 30 -u "$from_receiver" line || true
    record "SIGKILL to error" ms Plait "$(jq -n "$EPOCHREALTIME * 1e3 - $start * 1e3")"
    [[ $line == *"lost the sender"* ]] || die "the receiver did not report the death: $line"
    stop_idle_pair
}

section_kill() {
    in_rounds 7 kill_round Plait
    report Plait
}

ucx_round() {
    perftest "$1" tag_lat:8 tag_bw:{8,4096,65536,1048576} ucp_am_bw:8 ucp_put_bw:{8,1048576} \
        ucp_get:1048576 ucp_fadd:8
}

section_ucx() {
    in_rounds 7 ucx_round "${LIBRARIES[@]}"
    report Plait "stock UCX" "better UCX"
}

# Bandwidth at every doubling, where a cliff would show; latency at every third.
sweep_round() {
    local cases=() power
    for power in {0..21..3}; do
        cases+=("tag_lat:$((1 << power))")
    done
    for power in {0..26}; do
        cases+=("tag_bw:$((1 << power))")
    done
    PERFTEST_SECONDS=0.04 perftest "$1" "${cases[@]}"
}

section_sweep() {
    local tls
    in_rounds 3 sweep_round "${LIBRARIES[@]}"
    report Plait "stock UCX" "better UCX"
    query cliffs
    for tls in ${transports//,/ }; do
        query curves --args "$tls" "${LIBRARIES[@]}" >"$output/sweep-$tls.dat"
        (cd "$output" && gnuplot -e "tls='$tls'" "$root/contrib/benchmarks/sweep.gnuplot")
        echo "drew $output/sweep-$tls.svg"
    done
}

section_rails() {
    env -u PLAIT_NET_DEVICES "$root/contrib/bench-rails" --build "$build" \
        ${rounds:+--rounds "$rounds"} || [ $? -eq 77 ]
}
