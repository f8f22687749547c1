# Usage: plait_info -c | awk -f settings.awk - plait.7
# Prints the page with its section SETTINGS made afresh. The settings must have their defaults.

function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/\^/, "\\(ha", text)
    return text
}

NR == FNR && /^PLAIT_/ {
    sub(/  \(default\)$/, "")
    equals = index($0, "=")
    section = section ".TP\n.B " substr($0, 1, equals - 1) "\n"
    value = substr($0, equals + 1)
    next
}

NR == FNR {
    sub(/^ +/, "")
    section = section escaped(toupper(substr($0, 1, 1)) substr($0, 2)) ".\n"
    if (value != "") {
        section = section "The default is\n.BR " escaped(value) " .\n"
    }
    next
}

/^\.SH/ {
    printf "%s", inside ? section : ""
    inside = $2 == "SETTINGS"
    print
    next
}

!inside || /^\.\\"/
