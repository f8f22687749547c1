# shellcheck shell=bash disable=SC2154 # test/mpi/run sets the variables
# The part of test/mpi/run that runs MPICH's own test suite, with MPICH's own runner as the judge.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/plait
suite_folders=(pt2pt coll rma part datatype comm errors threads)

# Asks apt for the source package through a list of sources of its own, leaving the system's alone.
download_suite() {
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$cache/apt/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o Dir::State::Lists="$cache/apt/lists"
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)

    mkdir -p "$cache/apt/lists/partial"
    apt-cache policy mpich |
        awk '$NF == "Packages" { sub("/", " ", $3); print "deb-src", $2, $3 }' |
        sort -u >"$cache/apt/sources.list"
    quietly "$cache/download.log" "${apt[@]}" update
    quietly "$cache/download.log" env -C "$cache" "${apt[@]}" source --download-only mpich
}

find_suite() {
    version=$(mpichversion | awk '/Version:/ { print $NF }')
    suite=$cache/mpich-$version/test/mpi
}

build_suite() {
    local folder
    find_suite
    [ ! -e "$suite/built" ] || return 0
    say "downloading and building MPICH's test suite in $suite"
    download_suite
    tar -C "$cache" -xf "$cache/mpich_$version".orig.tar.* --wildcards '*/test/mpi'
    quietly "$cache/build.log" env -C "$suite" ./configure CC=mpicc.mpich MPICC=mpicc.mpich \
        CFLAGS=-O0 MPIEXEC=mpiexec.mpich --enable-threads=multiple --disable-{fortran,cxx,spawn} \
        --disable-{perftest,collalgo-tests,dependency-tracking}
    for folder in dtpools util "${suite_folders[@]}"; do
        quietly "$cache/build.log" make -C "$suite/$folder" -j "${JOBS:-$(nproc)}"
    done
    touch "$suite/built"
}

# entries FOLDER: its entries of at most 4 ranks, and those of the folders that it lists.
entries() {
    local program ranks options
    while read -r program ranks options; do
        if [ -n "$program" ] && [ -d "$suite/$1/$program" ]; then
            entries "$1/$program"
        elif [ -n "$program" ] && [ "${ranks:-2}" -le 4 ]; then
            echo "$1/$program ${ranks:-2} $options"
        fi
    done < <(sed 's/#.*//' "$suite/$1/testlist")
}

# run_entries NAME LAUNCHER...: runs NAME.list, and writes the results to NAME.tap.
run_entries() {
    local name=$logs/$1
    shift
    : >"$name.reports"
    MPITEST_TIMEOUT=${TIME_LIMIT:-180} env -C "$suite" ./runtests -tests="$name.list" \
        -tapfile="$name.tap" -mpiexec="$here/divert-reports '$name.reports' ${*@Q}" \
        >"$name.log" 2>&1 </dev/null || true
}

# failed_entries NAME: the lines of NAME.list that did not pass, or did not get to run.
failed_entries() {
    awk 'FILENAME == ARGV[1] { if (/^(not )?ok /) passed[++count] = /^ok / && !/# SKIP/; next }
        !passed[FNR]' "$1.tap" "$1.list"
}

# An entry is excused if UCX itself fails it too, other than by running out of time.
is_excused() {
    echo "$1" >baseline.list
    UCX_TLS=self,${PLAIT_TLS/shm/sm} UCX_NET_DEVICES=lo run_entries baseline "${mpich[@]}"
    grep -q '^not ok' baseline.tap && ! grep -qi 'timed out' baseline.log
}

part_suite() {
    local name=suite.$PLAIT_TLS folder entry excused=0 failed=0 total counter
    find_suite
    # MPICH marks as `xfail` what it knows that it cannot pass, and its runner skips those.
    for folder in "${suite_folders[@]}"; do
        entries "$folder"
    done | grep -v ' xfail=' | grep -E "${ENTRIES-}" >"$name.list" || die "no entry matches"
    run_entries "$name" "${plait_run[@]}" "${mpich[@]}"

    while read -r entry; do
        if is_excused "$entry"; then
            echo "excused $PLAIT_TLS  $entry: it fails on UCX too"
            excused=$((excused + 1))
        else
            verdict "$entry" "It did not pass." "$logs/$name.log"
            failed=$((failed + 1))
        fi
    done < <(failed_entries "$name")

    total=$(wc -l <"$name.list")
    # shellcheck disable=SC2046 # no word, or one for each counter
    verdict "MPICH's suite: $((total - excused - failed)) of $total passed, $excused excused" \
        "$(shortfall "$name.reports" $([ -n "${ENTRIES-}" ] || echo tag am put get))" \
        "$logs/$name.reports"
    for counter in tag am put get atomic "$PLAIT_TLS".{sent,direct}; do
        echo "        $counter=$(counted "$name.reports" "$counter")"
    done
}
