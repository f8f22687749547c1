# shellcheck shell=bash disable=SC2154 # run sets the variables
# The parts that build programs and modules against an installed tree.

part_moved() {
    local header
    use_installation
    "$here/use" "$prefix"

    for header in "$prefix"/include/plait/*.h; do
        cc -std=c99 -pedantic -Wall -Wextra -Werror -I"$prefix/include" -fsyntax-only "$header"
        c++ -std=c++11 -pedantic -Wall -Wextra -Werror -I"$prefix/include" -fsyntax-only "$header"
    done
    cmake -S "$prefix/share/doc/plait/examples" -B examples -DCMAKE_PREFIX_PATH="$prefix"
    cmake --build examples

    if [ -e "$prefix/bin/plait_run" ]; then
        plait_run cat /proc/self/maps >maps
        grep -F "$prefix/lib/plait/ucp/libucp.so" maps
        grep -F "$prefix/lib/libplait.so" maps
    fi
    if grep -rlF "$build" --binary-files=without-match "$prefix" || find "$prefix" -name '*.la' | grep .; then
        die "these installed files hold absolute paths"
    fi
}

# passes PROGRAM FILTER: the suite passes over the example transport, and does not merely skip.
passes() {
    PLAIT_TEST_TLS=unix PLAIT_TEST_PLUGIN_PATH=$PWD/modules \
        timeout 600 "$build/test/gtest/$1" --gtest_brief=1 --gtest_filter="$2" | tee "$1.log"
    grep -q '^\[  PASSED  \] [1-9]' "$1.log" || die "$1 ran nothing over the example transport"
}

# The compiler sees uct.h and the header that it includes, and the linker no library of Plait's.
part_plugin() {
    local program status=0 pids=()
    use_installation
    mkdir -p alone/plait modules
    cp "$prefix"/include/plait/{plait,uct}.h alone/plait
    cc -O2 -Wall -Wextra -Werror -shared -fPIC -Wl,--no-undefined -Ialone \
        "$prefix/share/doc/plait/examples/transport/unix.c" -o modules/plait_unix.so
    PLAIT_PLUGIN_PATH=$PWD/modules PLAIT_TLS=unix plait_info -d | grep -E '^ +unix +used'

    make_tree test/gtest/{api,connect,ft}_test
    # The module that injects faults stands in under each real one's name.
    stand_in=$build/test/gtest/ft/modules/plait_unix.so
    cp "$build/test/gtest/ft/.libs/fault.so" "$stand_in"
    trap 'rm -f "$stand_in"' EXIT
    for program in api connect ft; do
        passes ${program}_test '*/unix_*:-*slow_*.*' &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid" || status=1
    done
    return $status
}
