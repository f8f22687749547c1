# shellcheck shell=bash
# Runs the programs that contrib/bench compares, and keeps their figures.
# shellcheck disable=SC2154 # contrib/bench sets the options

LIMITED=(timeout --foreground 300) # with --foreground, Ctrl-C still reaches the command

# record ROW UNIT WHO VALUE [SIZE]
record() {
    [[ $4 =~ ^[0-9] ]] || die "$3 gave no figure for $1"
    printf '%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$round" "$tls" "$1" "$2" "$3" "$4" "${5-}" \
        "${placement-}" >>"$results"
}

# Whether the two CPUs are now threads of one core, cores that share a cache, or neither.
measure_placement() {
    local ns
    ns=$("$output/distance" "${cpus%,*}" "${cpus#*,}")
    if ((ns < 35)); then echo twin; elif ((ns < 190)); then echo near; else echo far; fi
}

# A hypervisor may move a virtual CPU whenever it halts. Linux polls instead of halting for as long
# as this file is open with a zero in it.
IDLE_LIMIT=/dev/cpu_dma_latency
hold_cores() {
    local request=$IDLE_LIMIT
    [ -w $request ] || request=/dev/null
    exec {holder}>$request
    printf '\0\0\0\0' >&"$holder"
}

release_cores() {
    exec {holder}>&-
}

# await_placement PLACEMENT: lets the CPUs move until they lie so. Fails if they never do. One look
# can be disturbed, hence the second.
await_placement() {
    local draw
    for ((draw = 0; draw < 40; draw++)); do
        if [ "$(measure_placement)" = "$1" ] && sleep 0.05 && [ "$(measure_placement)" = "$1" ]; then
            return 0
        fi
        release_cores
        sleep 0.03
        hold_cores
    done
    return 1
}

# take_turns FUNCTION WHO...: the first to run changes from round to round, so that none always
# follows the same one. Held rounds come in pairs, one for each placement.
take_turns() {
    local contenders=("${@:2}") turn first=$round
    [ -z "${placement-}" ] || first=$((round / 2))
    for turn in "${!contenders[@]}"; do
        "$1" "${contenders[(turn + first) % ${#contenders[@]}]}"
    done
}

# held_turn WHO: runs $function until the CPUs have stayed in the round's placement through it.
held_turn() {
    local kept
    [ -z "$spoilt" ] || return 0
    kept=$(stat -c %s "$results")
    for _ in {1..6}; do
        await_placement "$placement" || continue
        "$function" "$1"
        [ "$(measure_placement)" != "$placement" ] || return 0
        truncate -s "$kept" "$results"
    done
    spoilt=yes
}

# Like take_turns, with one placement for all: near and far by turns, where there are both.
take_held_turns() {
    local function=$1 due=(far near) placement holder spoilt='' before
    before=$(stat -c %s "$results")
    hold_cores
    placement=${due[round % 2]}
    if ! await_placement "$placement"; then
        placement=near
        await_placement near || placement=$(measure_placement)
    fi
    take_turns held_turn "${@:2}"
    release_cores
    if [ -n "$spoilt" ]; then
        truncate -s "$before" "$results"
        say "leaving out round $round over $tls: the CPUs kept moving"
    fi
}

# in_rounds DEFAULT_ROUNDS FUNCTION WHO...: calls the function for each contender and transport.
in_rounds() {
    local count=${rounds:-$1}
    for ((round = 1; round <= count; round++)); do
        for tls in ${transports//,/ }; do
            # Plait keeps every transport that it can; UCX gets only the one, its best case.
            export PLAIT_TLS=all UCX_TLS=${tls/shm/sm},self
            [ "$tls" = shm ] || PLAIT_TLS=^shm
            "${turns:-take_turns}" "${@:2}"
        done
    done
    unset PLAIT_TLS UCX_TLS
}

# in_held_rounds DEFAULT_ROUNDS FUNCTION WHO...: for two pinned processes that poll.
in_held_rounds() {
    turns=take_held_turns in_rounds "$@"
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
    json=$("${LIMITED[@]}" "$build/plait_perf" --json --quiet "${@:2}")
    jq -r --arg tls "$tls" "if (.lanes | max_by(.bytes_sent).transport) == \$tls
        then .results | $1 else error(\"plait_perf did not use \" + \$tls) end" <<<"$json"
}

# ---- Programs built for UCX ----

# use_library WHO: sets `on_library` to a command that runs its arguments on WHO's libucp.so.0.
use_library() {
    on_library=(env "LD_PRELOAD=$ucx/lib/libucp.so.0")
    case $1:$tls in
    Plait* | baseline:*) on_library=(env "LD_PRELOAD=$build/src/compat/.libs/libucp.so.0") ;;
    tuned*:shm) on_library+=(UCX_RNDV_THRESH=inf UCX_MM_SEG_SIZE=32k) ;;
    tuned*:tcp) on_library+=(UCX_RNDV_THRESH=inf UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k) ;;
    esac
    # The loader only warns of a missing one, and would then measure some other library.
    [ -e "${on_library[1]#*=}" ] || die "there is no ${on_library[1]#*=}"
}

# serve_and_call SERVER_OPTION CLIENT_OPTION COMMAND...: runs the command as a pinned server and as
# its client. The options name the port. The client's output is left in client.log. Both run
# here, unless `near_host` and `far_host` have commands that run them, the server at `far_address`.
serve_and_call() {
    local server port=$((10000 + RANDOM % 20000))
    "${far_host[@]}" "${LIMITED[@]}" taskset -c "${cpus#*,}" "${@:3}" "$1" $port >"$output/server.log" 2>&1 &
    server=$!
    while [ -z "$("${far_host[@]}" ss -Hltn "sport = $port")" ] && kill -0 $server 2>/dev/null; do
        sleep 0.01
    done
    quietly "$output/client.log" "${near_host[@]}" "${LIMITED[@]}" taskset -c "${cpus%,*}" "${@:3}" \
        "$2" $port "${far_address-127.0.0.1}"
    wait $server || die "a server failed: $(tail "$output/server.log")"
}

# record_rates WHO: reads "TEST:SIZE MESSAGES_A_SECOND" lines, and records each as a latency, a rate
# or a bandwidth.
record_rates() {
    local row unit value size
    awk -F '[: ]' -v OFS='\t' -v section="$section" '{
        row = $1 " " ($2 < 2^10 || $2 % 2^9 ? $2 " B" : $2 < 2^20 ? $2 / 2^10 " KiB" : $2 / 2^20 " MiB")
        if ($1 ~ /lat$|^all/) print row, "us", 1e6 / $3, $2
        else if ($2 <= 8 && section != "sweep") print row, "M/s", $3 / 1e6, $2
        else print row, "MiB/s", $3 * $2 / 2^20, $2
    }' | while IFS=$'\t' read -r row unit value size; do
        record "$row" "$unit" "$1" "$value" "$size"
    done
}

# ucx_perftest's last exchanges take a few milliseconds, in which its server mostly sleeps.
declare -A perftest_seconds=([shm]=0.06 [tcp]=0.15)
declare -A last_rate

# ucx_perftest takes counts, not times, so each case's count follows from its last rate.
write_batch() {
    local name
    for name in "${@:2}"; do
        echo "$name ${last_rate[$1 $tls $name]-}"
    done | awk -F '[: ]' -v seconds="${perftest_seconds[$tls]}" '{
        n = 3 + ($3 == "" ? 8e6 / ($2 + 4000) : $3 * seconds / ($1 ~ /_lat/ ? 2 : 1))
        printf "%s:%s -t %s -s %s -n %d -w %d\n", $1, $2, $1, $2, n, n / 5 + 1
    }' >"$output/batch"
}

# run_batch WHO TEST:SIZE...: runs the cases in one pair of processes, and leaves their rates in
# last_rate and in the file `rates`.
run_batch() {
    local on_library name rate
    use_library "$1"
    write_batch "$@"
    serve_and_call -p -p "${on_library[@]}" "$ucx/bin/ucx_perftest" -b "$output/batch" -f -v
    # Of the whole run's figures, the rate is exact when high and the time when low.
    awk -F, '$1 ~ /^[a-z_]+:[0-9]+$/ { printf "%s %.4f\n", $1, ($9 > 1e4 ? $9 : 1e6 / $5) }' \
        "$output/client.log" >"$output/rates"
    [ "$(wc -l <"$output/rates")" -eq $(($# - 1)) ] ||
        die "ucx_perftest left out a figure on $1; see $output/client.log"
    while read -r name rate; do
        last_rate[$1 $tls $name]=$rate
    done <"$output/rates"
}

# perftest WHO TEST:SIZE...
perftest() {
    [ -n "${last_rate[$1 $tls ${*: -1}]-}" ] || run_batch "$@"
    run_batch "$@"
    record_rates "$1" <"$output/rates"
}

# ucp_pair WHO [TEST:SIZE...]: leaves the program's output in pair.log.
ucp_pair() {
    local on_library
    use_library "$1"
    quietly "$output/pair.log" "${LIMITED[@]}" "${on_library[@]}" "$output/ucp_pair" "${cpus%,*}" \
        "${cpus#*,}" "${@:2}"
}

# mpich WHO RANKS BINDING COMMAND...: leaves the output in mpi.log. MPIR_CVAR_NOLOCAL keeps MPICH
# from any shared memory of its own.
mpich() {
    local on_library
    use_library "$1"
    MPIR_CVAR_NOLOCAL=1 quietly "$output/mpi.log" "${LIMITED[@]}" taskset -c "$cpus" mpiexec.mpich \
        -launcher fork -hosts 127.0.0.1 -iface lo -n "$2" -bind-to "$3" "${on_library[@]}" "${@:4}"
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
