/* The price of wrong guesses: how much a lane must move before it may be doubted quickly again.
 *
 * `moved` is all the bytes that its slot has sent and received. */
#ifndef PLAIT_CORE_CONNECT_PRICE_H
#define PLAIT_CORE_CONNECT_PRICE_H

#include "base/minmax.h"
#include <stdbool.h>
#include <stdint.h>

#define PLAIT_PRICE 256 /* bytes to move for each that a wrong guess has repeated */
#define PLAIT_PRICE_UNIT ((uint64_t)64 << 10)

typedef struct plait_price {
    uint32_t paid_at; /* in units, which wrap; zero if nothing is owed */
} plait_price_t;

static inline uint32_t plait_price_owed(plait_price_t price, uint64_t moved)
{
    uint32_t owed = price.paid_at - (uint32_t)(moved / PLAIT_PRICE_UNIT);

    return price.paid_at != 0 && owed <= INT32_MAX ? owed : 0;
}

static inline void plait_price_waive(plait_price_t *price)
{
    price->paid_at = 0;
}

/* Call this now and then, or a price that was paid long ago would come round again. */
static inline void plait_price_review(plait_price_t *price, uint64_t moved)
{
    if (plait_price_owed(*price, moved) == 0) {
        plait_price_waive(price);
    }
}

static inline void plait_price_charge(plait_price_t *price, uint64_t moved, uint64_t repeated)
{
    uint64_t owed =
        plait_price_owed(*price, moved) + repeated / (PLAIT_PRICE_UNIT / PLAIT_PRICE) + 1;

    price->paid_at = (uint32_t)(moved / PLAIT_PRICE_UNIT + plait_min(owed, INT32_MAX - 1));
    price->paid_at += price->paid_at == 0;
}

#endif
