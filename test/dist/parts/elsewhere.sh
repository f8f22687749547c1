# shellcheck shell=bash disable=SC2154 # run sets the variables
# The parts that take Plait away from this checkout: to a tarball, a fresh Debian, or another processor.

# What docs/install.md asks of someone who builds a tarball. The rest is for using it.
LIBRARIES=libltdl-dev,libssl-dev,libhwloc-dev,libjansson-dev,libxxhash-dev
USER_TOOLS=gcc,g++,make,pkgconf,cmake

# bootstrap FOLDER OPTION...: DEBIAN_MIRROR names a mirror other than Debian's own.
bootstrap() {
    [ "$(id -u)" -eq 0 ] || die "this part needs root"
    need_packages mmdebstrap
    unshare --mount mmdebstrap "${@:2}" bookworm "$1" "${DEBIAN_MIRROR-http://deb.debian.org/debian}"
}

# Sets `debian` to a system that has a compiler, and nothing that Plait needs. The parts share it,
# and each takes away the Plait that it has installed.
fresh_debian() {
    debian=$work/debian
    if [ ! -d "$debian" ]; then
        bootstrap "$debian" --variant=apt --include="$USER_TOOLS" --skip=cleanup/apt/lists \
            --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*'
    fi
    rm -rf "$debian/given"
    mkdir "$debian/given"
    cp "$here/use" "$debian/given"
}

# inside: runs the script on standard input there, in /given.
inside() {
    { echo 'cd /given' && cat; } >"$debian/given/script"
    unshare --mount --pid --fork --root="$debian" --mount-proc env -i HOME=/root \
        PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive JOBS="${JOBS:-$(nproc)}" \
        bash -euxo pipefail /given/script
}

part_distcheck() {
    make -C "$build" -j "${JOBS:-$(nproc)}" distcheck \
        DISTCHECK_CONFIGURE_FLAGS="--disable-lto CFLAGS='-O1 -g1'"
}

part_packages() {
    "$root/contrib/packages"
    fresh_debian
    cp "$root"/build/packages/*.deb "$debian/given"
    inside <<'END'
apt-get install -y ./libplait0_*.deb ./libplait-dev_*.deb ./plait-tools_*.deb
dpkg-query -W -f '${Package}: ${Depends}\n' '*plait*'
if dpkg-query -W -f '${db:Status-Status} ${Package}\n' | grep -E '^installed .*(verbs|rdma|ucx)'; then
    exit 1
fi
./use /usr
test "$(echo $(pkg-config --cflags --libs plait))" = -lplait

apt-get install -y ./plait-rdma_*.deb ./plait-ucx_*.deb
plait_info -d >devices
grep -E '^rc_verbs +transport' devices
grep -E '^rdmacm +cm' devices
plait_run cat /proc/self/maps >maps
grep plait/ucp/libucp.so maps
if ldconfig -p | grep libucp; then
    exit 1
fi

apt-get purge -y --autoremove libplait0
test -z "$(find /usr -name '*plait*')"
END
}

part_tarball() {
    make_tree dist
    fresh_debian
    cp "$build/$(ask_make "\$(distdir)").tar.gz" "$debian/given"
    inside <<END
apt-get install -y --no-install-recommends ${LIBRARIES//,/ }
tar -xf plait-*.tar.gz
(cd plait-*/ && ./configure --prefix=/given/first CFLAGS=-O0 | tee ../said && make -j \$JOBS install)
for missing in rdma-core cuda.h ucp/api/ucp.h; do
    grep "leaving out .*: \$missing is missing" said
done
rm -r plait-*
mv first second
./use /given/second
END
}

part_clone() {
    fresh_debian
    git clone --bare "file://$root" "$debian/given/plait.git"
    inside <<END
apt-get install -y --no-install-recommends ${LIBRARIES//,/ } git autoconf automake libtool
git clone file:///given/plait.git
(cd plait && ./autogen.sh && ./configure --prefix=/given/prefix CFLAGS=-O0 && make -j \$JOBS install)
test -z "\$(git -C plait status --porcelain)"
rm -rf plait plait.git
./use /given/prefix
END
}

# These suites start no other program, which would have to be emulated too. One test needs valgrind,
# and one seccomp.
EMULATED_SUITES=(core_test wire_test api_test connect_test sim_test)
NOT_EMULATED='*slow_*.*:wire_bytes.none_is_uninitialised:steady_sockets.*poll_set_refuses*'

part_aarch64() {
    local sysroot=$PWD/sysroot triplet=aarch64-linux-gnu suite
    need_packages g++-$triplet qemu-user
    bootstrap "$sysroot" --variant=extract --architectures=arm64 \
        --include="$LIBRARIES,libgtest-dev,libstdc++-12-dev"
    # These name absolute paths. The cross-compiler has its own.
    rm "$sysroot/usr/lib/$triplet"/lib[cm].{so,a}
    export PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_LIBDIR=$sysroot/usr/lib/$triplet/pkgconfig
    "$root/configure" --host=$triplet --disable-lto --without-cuda CFLAGS='-O1 -Werror' \
        CPPFLAGS="-idirafter $sysroot/usr/include -idirafter $sysroot/usr/include/$triplet" \
        LDFLAGS="-L$sysroot/usr/lib/$triplet -Wl,-rpath-link,$sysroot/usr/lib/$triplet:$sysroot/lib/$triplet"
    make -j "${JOBS:-$(nproc)}" all "${EMULATED_SUITES[@]/#/test/gtest/}"

    for suite in "${EMULATED_SUITES[@]}"; do
        PLAIT_TEST_SEEDS=200 timeout 900 qemu-aarch64 -L "$sysroot" "test/gtest/$suite" \
            --gtest_filter="-$NOT_EMULATED" --gtest_color=no >"$build/logs/aarch64-$suite.txt" 2>&1 && status=0 || status=$?
        printf '\n[ EXIT     ] %d\n' "$status" >>"$build/logs/aarch64-$suite.txt"
    done
    awk -f "$root/contrib/summary.awk" "$build"/logs/aarch64-*.txt
}
