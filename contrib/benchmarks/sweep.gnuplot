# Draws sweep-TLS.dat as sweep-TLS.svg: latency and bandwidth against size, a row for each placement.
rows = words(placements)
set terminal svg size 960,40 + 340 * rows font "sans-serif,13" background "white"
set output "sweep-".tls.".svg"
set datafile separator tab
set multiplot layout rows,2 title "ucx\\_perftest over ".tls

set logscale x 2
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 2**10, "32 KiB" 2**15, "1 MiB" 2**20, "32 MiB" 2**25)
set xlabel "message size"
set autoscale xfix
set grid linecolor "#dddddd"
set key top left reverse Left autotitle columnheader
set style data linespoints
set linetype 1 linecolor "#0072b2" linewidth 2.5 pointtype 7 pointsize 0.5
set linetype 2 linecolor "#d55e00" linewidth 1.5 pointtype 5 pointsize 0.4
set linetype 3 linecolor "#777777" linewidth 1.5 pointtype 9 pointsize 0.5
data = "sweep-".tls.".dat"

do for [row = 1:rows] {
    set title word(placements, row)." cores"
    set logscale y
    set ylabel "latency, µs (lower is better)"
    plot for [who = 2:4] data index 2 * row - 2 using 1:who

    unset logscale y
    set ylabel "bandwidth, GiB/s (higher is better)"
    plot for [who = 2:4] data index 2 * row - 1 using 1:(column(who) / 1024) title columnheader(who)
}
