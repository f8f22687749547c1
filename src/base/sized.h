/* Structures that begin with their own size, so that they can grow between releases. */
#ifndef PLAIT_BASE_SIZED_H
#define PLAIT_BASE_SIZED_H

#include <plait/plait.h>

/* Copies the caller's parameters, or NULL, into a structure of this release's size; the rest is
 * zero. Refuses an unset size, and a newer structure that sets a field unknown here. */
plait_status_t plait_sized_read(void *ours, size_t our_size, const void *theirs);

/* Copies a result to the caller's structure, as far as that goes, and zeroes what is beyond ours.
 * Refuses an unset size. */
plait_status_t plait_sized_write(void *theirs, const void *ours, size_t our_size);

#endif
