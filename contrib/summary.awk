# Sums up the logs of googletest programs, each of which ends with "[ EXIT     ] STATUS".
# Prints failures and the reasons for skips, and fails if anything did or if nothing passed.

function ends(marker) {
    return test != "" && (index($0, marker " " test " (") || index($0, marker " " test ", where"))
}

function fail(what,    first, i) {
    printf "\nFAILED %s: %s\n", program, what
    first = lines > 60 ? lines - 59 : 1
    if (first > 1) {
        printf "    (%d earlier lines are in %s)\n", first - 1, FILENAME
    }
    for (i = first; i <= lines; i++) {
        print "    " output[i]
    }
    failed++
    program_failed = 1
}

function skip(    i, reason) {
    for (i = 1; i <= lines; i++) {
        if (output[i] ~ /: Skipped$/ && reason == "" && i < lines) {
            reason = output[i + 1]
        }
    }
    reason = reason == "" ? "no reason given" : reason
    if (!(reason in skips)) {
        reasons[++reason_count] = reason
        first_skip[reason] = test
    }
    skips[reason]++
    skipped++
}

FNR == 1 {
    program = FILENAME
    gsub(/^.*\/|\.log$/, "", program)
    test = ""
    lines = program_failed = finished = 0
}

test == "" && /\[ RUN      \] / { test = $NF; lines = 0; next }
ends("[       OK ]") { passed++; test = ""; lines = 0; next }
ends("[  SKIPPED ]") { skip(); test = ""; lines = 0; next }
ends("[  FAILED  ]") { fail(test); test = ""; lines = 0; next }
test == "" && /^\[==========\] .* ran\./ { finished = 1 }

/^\[ EXIT     \] / {
    how = $NF == 124 ? "timed out" : $NF > 128 ? "died of signal " $NF - 128 : "exited with " $NF
    if (!finished) {
        fail(how (test == "" ? " outside any test" : " in " test) "; later tests did not run")
    } else if ($NF != 0 && !program_failed) {
        fail(how " though no test failed")
    }
    next
}

$0 != "" { output[++lines] = $0 }

END {
    for (i = 1; i <= reason_count; i++) {
        more = skips[reasons[i]] - 1
        printf "SKIPPED %s%s: %s\n", first_skip[reasons[i]], more ? " and " more " more" : "", reasons[i]
    }
    if (passed + failed == 0) {
        print "no test ran"
    }
    printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
    exit failed > 0 || passed == 0
}
