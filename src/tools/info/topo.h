/* What plait_info --topo shows. Both exit if the topology cannot be read. */
#ifndef PLAIT_TOOLS_INFO_TOPO_H
#define PLAIT_TOOLS_INFO_TOPO_H

#include <jansson.h>
#include <plait/plait.h>

void topo_print(plait_context_t *context);

/* The array of GPUs. */
json_t *topo_json(plait_context_t *context);

#endif
