/* The library's fixed texts: its version, and what each status means. */
#include <plait/plait.h>

static const char *const error_texts[] = {
    [-PLAIT_OK] = "success",
    [-PLAIT_ERR_INVALID] = "invalid argument",
    [-PLAIT_ERR_NO_MEMORY] = "out of memory",
    [-PLAIT_ERR_LIMIT] = "limit exceeded",
    [-PLAIT_ERR_UNSUPPORTED] = "not supported",
    [-PLAIT_ERR_BUSY] = "not possible at once",
    [-PLAIT_ERR_SYSTEM] = "system call failed",
    [-PLAIT_ERR_IN_USE] = "address in use",
    [-PLAIT_ERR_NOT_FOUND] = "not found",
    [-PLAIT_ERR_TRUNCATED] = "message truncated",
    [-PLAIT_ERR_CANCELED] = "cancelled",
    [-PLAIT_ERR_DEADLINE] = "deadline passed",
    [-PLAIT_ERR_WITHDRAWN] = "withdrawn by the peer",
    [-PLAIT_ERR_ACCESS] = "access denied",
    [-PLAIT_ERR_UNREACHABLE] = "peer unreachable",
    [-PLAIT_ERR_REFUSED] = "connection refused",
    [-PLAIT_ERR_REJECTED] = "rejected by the peer",
    [-PLAIT_ERR_RESET] = "connection reset",
    [-PLAIT_ERR_TIMED_OUT] = "timed out",
    [-PLAIT_ERR_CLOSED] = "closed by the peer",
    [-PLAIT_ERR_RESTARTED] = "peer restarted",
    [-PLAIT_ERR_VERSION] = "incompatible version",
    [-PLAIT_ERR_PROTOCOL] = "protocol violation",
    [-PLAIT_ERR_LINK_DOWN] = "link down",
    [-PLAIT_ERR_AUTH] = "authentication failed",
};

const char *plait_status_string(plait_status_t status)
{
    const int count = (int)(sizeof(error_texts) / sizeof(error_texts[0]));

    if (status == PLAIT_PENDING) {
        return "pending";
    }
    return status <= PLAIT_OK && status > -count ? error_texts[-status] : "unknown status";
}

const char *plait_version(void)
{
    return PACKAGE_VERSION;
}
