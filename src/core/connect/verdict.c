/* Verdicts: what the failures of a session's paths prove about its peer. */
#include "core/connect/connect.h"
