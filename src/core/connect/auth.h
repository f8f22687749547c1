/* The key of PLAIT_AUTH_KEY_FILE, which a context shares with its peers. */
#ifndef PLAIT_CORE_AUTH_H
#define PLAIT_CORE_AUTH_H

#include "base/random.h"
#include "uct/registry.h"

typedef struct plait_auth {
    bool required;
    plait_secret_t key; /* a hash of the file */
} plait_auth_t;

/* Sets the last error. */
plait_status_t plait_auth_load(plait_auth_t *auth, const plait_settings_t *settings);
void plait_auth_wipe(plait_auth_t *auth);

/* Mapping a region takes no handshake, so its remote key carries this, and only a context that
 * arrives at the same value maps it. Zeros without a key. */
plait_secret_t plait_auth_voucher(const plait_auth_t *auth,
                                  const uint8_t shared[PLAIT_UCT_KEY_SIZE]);

#endif
