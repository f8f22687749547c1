# shellcheck shell=bash disable=SC2154 # run sets the variables
# The binary interface, as libabigail sees it, against the stored baseline.

# A library's symbols lead neither to the types that a module shares with Plait nor to constants, so
# this makes a module that holds both.
build_header_module() {
    local includes flags=(-I"$root/src/api")
    includes=$(cd "$root/src/api" && printf '#include <%s>\n' plait/*.h)
    {
        echo "$includes"
        echo 'const plait_uct_component_t plait_component;'
        echo 'enum constants {'
        {
            cc "${flags[@]}" -E -P - <<<"$includes" | grep -ow 'PLAIT_[A-Z0-9_]*'
            cc "${flags[@]}" -E -dM - <<<"$includes" | awk '$2 ~ /^PLAIT_[A-Z0-9_]*$/ && NF > 2 { print $2 }'
        } | grep -vx PLAIT_API | sort -u | sed 's/.*/value_of_& = (int64_t)&,/'
        echo '} constants;'
    } >headers.c
    cc "${flags[@]}" -g -shared -fPIC headers.c -o headers.so
}

# Writes libplait.abi and headers.abi. Types that the public headers do not define stay opaque.
describe_abi() {
    local options=(--no-architecture --no-corpus-path --no-comp-dir-path --no-elf-needed
        --no-show-locs --no-parameter-names --type-id-style hash --drop-undefined-syms
        --exported-interfaces-only)
    readelf -S "$build/.libs/libplait.so" | grep -F .debug_info >/dev/null || die "build with -g first"
    build_header_module
    abidw "${options[@]}" --headers-dir "$root/src/api/plait" --drop-private-types \
        --out-file libplait.abi "$build/.libs/libplait.so"
    abidw "${options[@]}" --out-file headers.abi headers.so
}

part_abi() {
    local name
    describe_abi
    for name in libplait headers; do
        awk -f "$here/abi/ungrow.awk" "$here/abi/$name.abi" $name.abi >present.abi
        abidiff --no-default-suppression --no-added-syms "$here/abi/$name.abi" present.abi ||
            die "programs or modules built for the baseline would break; see docs/install.md"
    done
}

renew_abi() {
    describe_abi
    cp libplait.abi headers.abi "$here/abi"
}
