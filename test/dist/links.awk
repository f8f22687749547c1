# Checks that each link in the Markdown pages leads to a file, and to a heading if it names one, and
# that the first page links to all the others.

function complain(message) {
    print message
    status = 1
}

function resolve(page, target, path) {
    if (target == "") {
        return page
    }
    path = page
    sub(/[^\/]*$/, "", path)
    path = path target
    while (sub(/[^\/.]+\/\.\.\//, "", path)) {
    }
    return path
}

FNR == 1 { fenced = 0 }
/^ *```/ { fenced = !fenced }
fenced || /^    / { next }

/^#+ / {
    anchor = tolower($0)
    sub(/^#+ +/, "", anchor)
    gsub(/[^a-z0-9 _-]/, "", anchor)
    gsub(/ /, "-", anchor)
    anchors[FILENAME "#" anchor]
}

{
    for (rest = $0; match(rest, /\]\([^)]*\)/); rest = substr(rest, end)) {
        end = RSTART + RLENGTH
        split(substr(rest, RSTART + 2, RLENGTH - 3), parts, "#")
        if (parts[1] !~ /^[a-z]+:/) {
            links++
            place[links] = FILENAME ":" FNR
            file[links] = resolve(FILENAME, parts[1])
            heading[links] = parts[2]
            listed[file[links]] += FILENAME == ARGV[1]
        }
    }
}

END {
    for (i = 1; i <= links; i++) {
        if (file[i] !~ /^[A-Za-z0-9_.\/-]+$/ || system("test -e ./" file[i]) != 0) {
            complain(place[i] ": there is no " file[i])
        } else if (heading[i] != "" && !((file[i] "#" heading[i]) in anchors)) {
            complain(place[i] ": " file[i] " has no heading #" heading[i])
        }
    }
    for (i = 2; i < ARGC; i++) {
        if (!listed[ARGV[i]]) {
            complain(ARGV[1] " does not link to " ARGV[i])
        }
    }
    exit status
}
