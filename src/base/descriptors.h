/* The descriptors that a forked child closes, so that it cannot keep a dead parent's sockets open.
 */
#ifndef PLAIT_BASE_DESCRIPTORS_H
#define PLAIT_BASE_DESCRIPTORS_H

#include <stdbool.h>

/* Fails without memory. */
bool plait_descriptor_add(int fd);

/* Also for a descriptor that was not added. */
void plait_descriptor_close(int fd);

#endif
