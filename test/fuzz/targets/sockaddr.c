/* Socket addresses as text: one that is accepted prints as text that means the same. */
#include "fuzz/fuzz.h"

void fuzz_one(void)
{
    char *text = fuzz_text();
    char printed[PLAIT_SOCKADDR_TEXT];
    plait_sockaddr_t address;
    plait_sockaddr_t again;

    if (plait_sockaddr_parse(text, &address) == PLAIT_OK) {
        FUZZ_CHECK(plait_sockaddr_parse(plait_sockaddr_format(&address, printed), &again) ==
                   PLAIT_OK);
        FUZZ_CHECK(memcmp(&address.v6, &again.v6, sizeof address.v6) == 0);
    } else {
        fuzz_check_text(plait_last_error());
    }
    free(text);
}
