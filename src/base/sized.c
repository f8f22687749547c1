/* Copies structures between callers and a library that may be older or newer than they are. */
#include "base/sized.h"

#include "base/log.h"

#include <string.h>

/* No structure comes near this, so a larger size was never initialised. */
#define MAX_SIZE 4096

static plait_status_t read_size(const void *theirs, size_t *size)
{
    memcpy(size, theirs, sizeof(*size));
    if (*size < sizeof(*size) || *size > MAX_SIZE) {
        return plait_fail(PLAIT_ERR_INVALID,
                          "a structure's size field is %zu: set it to the structure's sizeof, "
                          "as PLAIT_INIT does",
                          *size);
    }
    return PLAIT_OK;
}

plait_status_t plait_sized_read(void *ours, size_t our_size, const void *theirs)
{
    const uint8_t *bytes = theirs;
    size_t size = 0;

    memset(ours, 0, our_size);
    if (theirs == NULL) {
        return PLAIT_OK;
    }

    plait_status_t status = read_size(theirs, &size);
    if (status != PLAIT_OK) {
        return status;
    }
    for (size_t offset = our_size; offset < size; offset++) {
        if (bytes[offset] != 0) {
            return plait_fail(PLAIT_ERR_UNSUPPORTED,
                              "a structure sets a field at byte %zu, which Plait %s does not "
                              "know: run the program with the release that it was built for",
                              offset, plait_version());
        }
    }
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return PLAIT_OK;
}

plait_status_t plait_sized_write(void *theirs, const void *ours, size_t our_size)
{
    size_t size = 0;

    if (theirs == NULL) {
        return plait_fail(PLAIT_ERR_INVALID, "the structure for the result is NULL");
    }

    plait_status_t status = read_size(theirs, &size);
    if (status != PLAIT_OK) {
        return status;
    }
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof(size));
    return PLAIT_OK;
}
