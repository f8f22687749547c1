# shellcheck shell=bash
# The sections of contrib/bench that compare Plait with UCX, libfabric and the floor of the machine.
# shellcheck disable=SC2154 # contrib/bench sets the options

LIBRARIES=(Plait "stock UCX" "tuned UCX")
SWEEP_TURN=9 # cases; in a longer turn the CPUs would too often move

# beside_ucx DEFAULT_ROUNDS FUNCTION
beside_ucx() {
    in_held_rounds "$1" "$2" "${LIBRARIES[@]}"
    report Plait "stock UCX" "better UCX"
}

# conda-forge has the library without its programs, so Debian's fi_pingpong runs on it.
fi_pingpong_round() {
    local count=20000
    [ "$tls" = tcp ] || count=300000
    serve_and_call -B -P env "LD_PRELOAD=$libfabric/lib/libfabric.so.1" fi_pingpong -p "$tls" \
        -e rdm -m tagged -S 8 -I $count
    # Of its columns, MB/s has the most digits.
    record "tag_lat 8 B" us libfabric "$(awk '$1 == 8 { print 8 / $6 }' "$output/client.log")"
}

floor_round() {
    local name value
    "$output/floor" "$tls" "${cpus%,*}" "${cpus#*,}" >"$output/floor.log"
    while read -r name value; do
        case $name in
        latency_us) record "tag_lat 8 B" us floor "$value" ;;
        messages_per_second) record "tag_bw 8 B" M/s floor "$(jq -n "$value / 1e6")" ;;
        mib_per_second) record "tag_bw 1 MiB" MiB/s floor "$value" ;;
        esac
    done <"$output/floor.log"
}

# Latencies are means, as the floor reads no clock within its loop.
basic_round() {
    local briefly=(-c "$cpus" -d 0.1)
    case $1 in
    Plait)
        record "tag_lat 8 B" us Plait "$(perf '.[0].latency.mean_us' "${briefly[@]}" -m latency -s 8)"
        record "tag_bw 8 B" M/s Plait "$(perf '.[0].rate.per_second / 1e6' "${briefly[@]}" -m rate -s 8)"
        record "tag_bw 1 MiB" MiB/s Plait "$(perf '.[0].rate.mib_per_second' "${briefly[@]}" -m rate -s 1M)"
        ;;
    floor) floor_round ;;
    libfabric) fi_pingpong_round ;;
    esac
}

section_basic() {
    in_held_rounds 14 basic_round Plait floor ${libfabric:+libfabric}
    report Plait floor ${libfabric:+libfabric}
}

ucx_round() {
    perftest "$1" tag_lat:8 tag_bw:8 ucp_am_bw:8 tag_bw:{4096,65536,1048576} \
        ucp_put_bw:{8,1048576} ucp_get:1048576 ucp_fadd:8
}

section_ucx() {
    beside_ucx 14 ucx_round
}

sweep_round() {
    # shellcheck disable=SC2034 # perftest reads it
    local -A perftest_seconds=([shm]=0.02 [tcp]=0.025)
    perftest "$1" "${cases[@]:from:SWEEP_TURN}"
}

# Bandwidth at every doubling, where a cliff would show, and latency at every second or third. Both
# are also taken where the protocol changes, and between the powers of two.
section_sweep() {
    local tls cases from
    cases=(tag_lat:{1,8,100,1000,4096,8192,12000,16384,32768,40000,65536,70000,131072,262144,300000}
        tag_lat:{1048576,8388608,67108864})
    mapfile -t -O ${#cases[@]} cases < <(
        { printf '%s\n' 100 3000 12000 40000 70000 300000 && for from in {0..26}; do
            echo $((1 << from))
        done; } | sort -n | sed 's/^/tag_bw:/'
    )
    for ((from = 0; from < ${#cases[@]}; from += SWEEP_TURN)); do
        in_held_rounds 14 sweep_round "${LIBRARIES[@]}"
    done
    report Plait "stock UCX" "better UCX"
    query cliffs
    for tls in ${transports//,/ }; do
        query curves --args "$tls" "${LIBRARIES[@]}" >"$output/sweep-$tls.dat"
        (cd "$output" && gnuplot -e "tls='$tls'; placements='$(query placements --args "$tls")'" \
            "$root/contrib/benchmarks/sweep.gnuplot")
        echo "drew $output/sweep-$tls.svg"
    done
}

rewritten_round() {
    ucp_pair "$1" lat:8 bw:{8,4096,65536,1048576} bw_{unchanged,allocated}:{65536,1048576}
    sed -En 's/^(lat|bw)[_a-z]*:/tag_&/p' "$output/pair.log" | record_rates "$1"
}

section_rewritten() {
    beside_ucx 14 rewritten_round
}

setup_round() {
    local name
    ucp_pair "$1"
    for name in start connect; do
        record $name us "$1" "$(sed -n "s/^$name //p" "$output/pair.log")"
    done
}

section_setup() {
    in_rounds 15 setup_round Plait "stock UCX"
    report Plait "stock UCX"
}

# NetPIPE steps by a half or a third, and reports the best of three trials, as Mibit/s.
netpipe_round() {
    local range least most repeats
    for range in 1:3072:1500 4096:98304:200 131072:4194304:8; do
        IFS=: read -r least most repeats <<<"$range"
        [ "$tls" = shm ] || repeats=$((repeats / 8 + 2))
        # The sizes from half the least pay for the first touch of each library's pages.
        mpich "$1" 2 "user:$cpus" NPmpich2 -p 0 -l $(((least + 1) / 2)) -u "$most" -n "$repeats" -o "$output/netpipe"
        awk -v least="$least" '$1 >= least { printf "lat:%d %f\n", $1, $2 * 2^17 / $1 }' "$output/netpipe" |
            record_rates "$1"
    done
}

section_netpipe() {
    beside_ucx 14 netpipe_round
}

# collectives WHO RANKS BINDING CASE...
# A job on UCX over tcp may never leave MPI_Finalize. Its figures are out by then.
collectives() {
    # shellcheck disable=SC2034 # mpich reads it
    local LIMITED=(timeout --foreground 4)
    (mpich "$1" "$2" "$3" "$output/collectives" "${@:4}") 2>/dev/null ||
        { [ "$1" != Plait ] && grep -q "^${*: -1} " "$output/mpi.log"; } ||
        die "the job failed on $1; see $output/mpi.log"
    grep -E '^all[a-z]+:' "$output/mpi.log" | record_rates "$1"
}

collective_round() {
    collectives "$1" 2 "user:$cpus" {allreduce,alltoall}:{8,4096,65536,1048576}
}

section_collective() {
    beside_ucx 14 collective_round
}

crowded_round() {
    collectives "$1" 4 none {allreduce,alltoall}:{8,65536}
}

section_crowded() {
    in_rounds 5 crowded_round Plait "stock UCX"
    report Plait "stock UCX"
}
