/* The fault-injecting module as the loader sees it. The build copies it under the name of each real
 * module, and wrapper.cc fills in each copy, so that faults are steered by plain calls. */
#include <plait/uct.h>

/* The interface declares the symbol const. */
PLAIT_API plait_uct_component_t fault_component __asm__("plait_component");
plait_uct_component_t fault_component;
