# shellcheck shell=bash disable=SC2154 # run sets the variables
# The parts that keep the manual true: its code, its links, and the man pages.

# The pages whose shell commands are run too. They use nothing but an installed Plait.
SCRIPTED_PAGES=" tutorial plugins "

# Whether the block is a run of lines from one of the examples, which have tests of their own.
is_excerpt() {
    local block source
    block=$(tr -d '[:space:]' <"$1")
    while read -r source; do
        [[ $(tr -d '[:space:]' <"$source") != *"$block"* ]] || return 0
    done < <(find "$root/examples" -name '*.[ch]')
    return 1
}

# compile SOURCE [FLAG...]: into ./program.
compile() {
    local flags
    read -ra flags <<<"$(pkg-config --cflags --libs plait) -Wl,-rpath,$prefix/lib"
    cc -std=gnu11 -Wall -Wextra -Werror "$@" "${flags[@]}" -o program
}

# prints BLOCK COMMAND...: it succeeds, and prints the text block that follows, if there is one.
prints() {
    timeout 120 "${@:2}" | tee output
    [ ! -e "${1%.*}.out" ] || diff -u "${1%.*}.out" output
}

# try_c PAGE BLOCK: a fragment runs inside a driver, which is the page's own or the common one.
try_c() {
    local file driver=$here/drivers/$1.c
    file=$(sed -n '1s|^/\* \([a-z_]*\.[ch]\)[:, ].*|\1|p' "$2")
    [ -e "$driver" ] || driver=$here/drivers/statements.c

    if [ -n "$file" ] && [[ $SCRIPTED_PAGES = *" $1 "* ]]; then
        cat "$2" >>"$file"
    elif grep -q '^int main(' "$2"; then
        compile "$2"
        prints "$2" ./program
    elif ! is_excerpt "$2"; then
        compile "$driver" -DFRAGMENT="\"$2\"" -Wno-unused-{variable,parameter}
        prints "$2" ./program
    fi
}

part_code() {
    local page name block
    use_installation
    for page in "$root"/README.md "$root"/docs/*.md; do
        name=$(basename "$page" .md)
        mkdir -p "$work/pages/$name/blocks"
        cd "$work/pages/$name" || return
        cp -r "$prefix/share/doc/plait/examples" .
        awk -f "$here/blocks.awk" "$page"
        while read -r block; do
            if [[ $block = *.c ]]; then
                echo "== $name.md, line ${block##*/}"
                try_c "$name" "$block"
            elif [[ $block = *.sh && $SCRIPTED_PAGES = *" $name "* ]]; then
                echo "== $name.md, line ${block##*/}"
                prints "$block" bash -euo pipefail "$block"
            fi </dev/null
        done < <(find "$PWD/blocks" -type f | sort -V)
    done
}

# The man page plait(7), with the settings that this build has.
settings_page() {
    env -u PLAIT_NET_DEVICES "$build/plait_info" -c | awk -f "$root/man/settings.awk" - "$root/man/plait.7"
}

renew_settings() {
    settings_page >plait.7
    cp plait.7 "$root/man"
}

# A build may leave modules out, so the page may have more settings than it, but none that is gone.
check_settings_page() {
    local name cure="run test/dist/run BUILD renew"
    settings_page >plait.7
    if grep '^>' <(diff "$root/man/plait.7" plait.7); then
        die "man/plait.7 lacks these lines; $cure"
    fi
    while read -r name; do
        grep -rqF "\"$name\"" "$root/src" || die "man/plait.7 has $name, which is no setting; $cure"
    done < <(sed -n 's/^\.B \(PLAIT_.*\)/\1/p' "$root/man/plait.7")
}

# Prints the options at the start of the lines on standard input.
options_in() {
    grep -oE '^ +(-[a-zA-Z], )?--?[a-zA-Z][a-z-]*' | grep -oE -- '-[a-zA-Z-]+' | sort -u
}

part_man() {
    local page tool
    use_installation
    for page in "$prefix"/share/man/man?/*; do
        ! groff -man -ww -z "$page" 2>&1 | grep . || die "$page is malformed"
    done
    for tool in "$prefix"/bin/*; do
        page=$prefix/share/man/man1/${tool##*/}.1
        "$tool" --help | options_in >helped
        groff -man -Tascii -P-cbou -rHY=0 "$page" | sed -n '/^OPTIONS/,/^[A-Z]/p' | grep '^ \{7\}-' |
            options_in >documented
        diff helped documented || die "${tool##*/} --help (<) and its man page (>) differ"
    done
    check_settings_page
}

part_links() {
    cd "$root" || return
    awk -f "$here/links.awk" README.md docs/*.md
}
