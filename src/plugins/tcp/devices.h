/* The tcp transport's list of devices. */
#ifndef PLAIT_TCP_DEVICES_H
#define PLAIT_TCP_DEVICES_H

#include <plait/uct.h>

plait_status_t plait_tcp_list_devices(const plait_uct_value_t *settings,
                                      plait_uct_device_callback_t report, void *list,
                                      plait_uct_reason_t *reason);

#endif
