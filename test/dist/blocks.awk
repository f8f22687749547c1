# Writes each fenced block of a Markdown page to blocks/LINE.LANGUAGE. A text block is the output of
# the block before it, if no heading lies between them, and goes to that one's LINE.out.

/^ *```/ && file == "" {
    language = $1
    sub(/^`*/, "", language)
    if (language == "text" && last != "") {
        file = last ".out"
        last = ""
    } else {
        last = "blocks/" FNR
        file = last "." language
    }
    next
}

/^ *```/ {
    close(file)
    file = ""
    next
}

file != "" { print >file }
file == "" && /^#/ { last = "" }
