/* How the self-checking programs fail: one rank's exit makes the launcher end the whole job. */
#ifndef PLAIT_TEST_MPI_CHECK_H
#define PLAIT_TEST_MPI_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: wrong answer: %s\n", __FILE__, __LINE__, #condition);          \
            exit(EXIT_FAILURE);                                                                    \
        }                                                                                          \
    } while (0)

/* The word that `rank` sends at position `index` in round `round`. */
static inline long word(int rank, long round, long index)
{
    return ((round * 64 + rank) << 24) + index;
}

static inline void fill(long *words, long count, int rank, long round)
{
    for (long i = 0; i < count; i++) {
        words[i] = word(rank, round, i);
    }
}

static inline void verify(const long *words, long count, int rank, long round)
{
    for (long i = 0; i < count; i++) {
        CHECK(words[i] == word(rank, round, i));
    }
}

#endif
