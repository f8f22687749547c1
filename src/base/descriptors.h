/* The descriptors that a forked child closes, so that it cannot keep a dead parent's sockets open.
 */
#ifndef PLAIT_BASE_DESCRIPTORS_H
#define PLAIT_BASE_DESCRIPTORS_H

#include <stdbool.h>

/* Fails without memory. */
bool plait_descriptor_add(int fd);

/* Changes in a forked child, so that an object which stores it can tell that it is inherited. */
unsigned plait_fork_count(void);

/* Also for a descriptor that was not added. */
void plait_descriptor_close(int fd);

#endif
