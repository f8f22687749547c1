/* Short conversations, one for each kind of operation, that check their own outcome. Each must come
 * out the same whatever happens to the lanes meanwhile. */
#ifndef PLAIT_TEST_FT_EXCHANGES_H
#define PLAIT_TEST_FT_EXCHANGES_H

#include "scene.h"

struct Exchange {
    const char *name;
    void (*run)(Scene &scene);
};

/* PUT, AM and FLUSH in sequence come first. */
const std::vector<Exchange> &exchanges();

/* Sends some last words and closes both endpoints, with no flush. */
void say_goodbye(Scene &scene);

#endif
