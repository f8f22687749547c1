/* UCX's configuration, of which the choice of transports and devices carries over to Plait. */
#include "compat/ucp/shim.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    TLS,
    NET_DEVICES,
    SETTINGS
};

static const char *const setting_names[SETTINGS] = {"TLS", "NET_DEVICES"};

struct ucp_config {
    char *values[SETTINGS]; /* NULL where unset */
};

/* The UCX transports that one of Plait's stands in for. */
enum {
    POSIX = 1 << 0,
    SYSV = 1 << 1,
    TCP = 1 << 2,
    RC = 1 << 3,
    OTHER_VERBS = 1 << 4
};

typedef struct transport {
    const char *name;
    unsigned covers;
} transport_t;

static const transport_t ucx_transports[] = {
    {"all", ~0U},
    {"sm", POSIX | SYSV},
    {"shm", POSIX | SYSV},
    {"mm", POSIX | SYSV},
    {"posix", POSIX},
    {"sysv", SYSV},
    {"tcp", TCP},
    {"ib", RC | OTHER_VERBS},
    {"rc", RC},
    {"rc_v", RC},
    {"rc_x", RC},
    {"rc_verbs", RC},
    {"rc_mlx5", RC},
    {"dc", OTHER_VERBS},
    {"dc_x", OTHER_VERBS},
    {"ud", OTHER_VERBS},
    {"ud_v", OTHER_VERBS},
    {"ud_x", OTHER_VERBS},
    {"ud_verbs", OTHER_VERBS},
    {"ud_mlx5", OTHER_VERBS},
    {"dc_mlx5", OTHER_VERBS},
};

static const transport_t plait_transports[] = {
    {"shm", POSIX | SYSV},
    {"tcp", TCP},
    {"rc_verbs", RC | OTHER_VERBS},
};

static bool is_blank(const char *text)
{
    return text == NULL || text[strspn(text, " \t\r\n")] == '\0';
}

/* Names with no counterpart, such as `self` and `cuda_copy`, select nothing. */
static unsigned allowed_by(const char *list)
{
    static const char separators[] = "^\\,: \t\r\n";
    bool excluding = list[strspn(list, " \t")] == '^';
    unsigned named = 0;

    while (*list != '\0') {
        list += strspn(list, separators);
        size_t length = strcspn(list, separators);
        for (size_t i = 0; i < SHIM_COUNT(ucx_transports); i++) {
            const char *name = ucx_transports[i].name;
            if (strlen(name) == length && strncasecmp(name, list, length) == 0) {
                named |= ucx_transports[i].covers;
            }
        }
        list += length;
    }
    return excluding ? ~named : named;
}

/* The result is an exclusion, because UCX lets a list name transports that a host lacks. */
static const char *translate_transports(const char *list, char *text, size_t capacity)
{
    unsigned allowed = allowed_by(list);
    size_t used = 0;

    if (allowed == 0) {
        return "self";
    }
    for (size_t i = 0; i < SHIM_COUNT(plait_transports); i++) {
        if ((allowed & plait_transports[i].covers) == 0) {
            used += (size_t)snprintf(text + used, capacity - used, "%c%s", used == 0 ? '^' : ',',
                                     plait_transports[i].name);
        }
    }
    return used == 0 ? "all" : text;
}

static const char *variable(const char *prefix, const char *family, const char *name)
{
    char full[128];

    snprintf(full, sizeof(full), "%s%s_%s", prefix, family, name);
    const char *value = getenv(full);
    return is_blank(value) ? NULL : value;
}

/* Makes each name a pattern, which need not match anything. The caller frees the result. */
static char *loosen_devices(const char *setting)
{
    const char *list = strchr(setting, '=') + 1;
    char *loose = malloc(3 * strlen(setting) + 1);
    char *end = loose != NULL ? mempcpy(loose, setting, (size_t)(list - setting)) : NULL;

    for (const char *at = list; end != NULL && *at != '\0'; at++) {
        bool starts = isalnum((unsigned char)*at) && strchr("=, \t", at[-1]) != NULL;

        end += sprintf(end, starts ? "[%c]" : "%c", *at);
    }
    return loose;
}

/* One UCX_NET_DEVICES serves a whole site, so a host may lack some of the devices. */
static plait_status_t create_without_absent(char **devices, const plait_context_params_t *params,
                                            plait_context_t **context)
{
    char *loose = loosen_devices(*devices);
    char reason[512];

    if (loose == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    snprintf(reason, sizeof(reason), "%s", plait_last_error());
    free(*devices);
    *devices = loose;
    plait_status_t status = plait_context_create(params, context);

    if (status == PLAIT_OK) {
        fprintf(stderr, "plait: going on without part of UCX_NET_DEVICES: %s\n", reason);
    }
    return status;
}

plait_status_t shim_config_apply(const ucp_config_t *config, plait_context_t **context)
{
    char *settings[SETTINGS + 1] = {NULL};
    plait_context_params_t params = PLAIT_INIT(params, .settings = (const char *const *)settings);
    plait_status_t status = PLAIT_ERR_NO_MEMORY;
    char **devices = NULL;
    size_t count = 0;
    char transports[64];

    for (unsigned i = 0; i < SETTINGS; i++) {
        const char *name = setting_names[i];
        const char *value = config != NULL ? config->values[i] : variable("", "UCX", name);
        if (is_blank(value) || variable("", "PLAIT", name) != NULL) {
            continue;
        }
        if (i == TLS) {
            value = translate_transports(value, transports, sizeof(transports));
        }
        if (asprintf(&settings[count], "PLAIT_%s=%s", name, value) < 0) {
            goto out;
        }
        devices = i != TLS ? &settings[count] : devices;
        count++;
    }
    status = plait_context_create(&params, context);
    if (status == PLAIT_ERR_NOT_FOUND && devices != NULL) {
        status = create_without_absent(devices, &params, context);
    }
out:
    while (count > 0) {
        free(settings[--count]);
    }
    return status;
}

ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p)
{
    ucp_config_t *config = calloc(1, sizeof(*config));

    (void)filename;
    if (config == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    for (unsigned i = 0; i < SETTINGS; i++) {
        const char *name = setting_names[i];
        const char *value = env_prefix != NULL ? variable(env_prefix, "_UCX", name) : NULL;
        if (value == NULL) {
            value = variable("", "UCX", name);
        }
        if (value != NULL && ucp_config_modify(config, name, value) != UCS_OK) {
            ucp_config_release(config);
            return UCS_ERR_NO_MEMORY;
        }
    }
    *config_p = config;
    return UCS_OK;
}

/* Any other name tunes UCX's own protocols. It is accepted, since some callers abort otherwise. */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
{
    for (unsigned i = 0; i < SETTINGS; i++) {
        if (strcmp(name, setting_names[i]) == 0) {
            char *copy = strdup(value);
            if (copy == NULL) {
                return UCS_ERR_NO_MEMORY;
            }
            free(config->values[i]);
            config->values[i] = copy;
        }
    }
    return UCS_OK;
}

void ucp_config_release(ucp_config_t *config)
{
    for (unsigned i = 0; i < SETTINGS; i++) {
        free(config->values[i]);
    }
    free(config);
}

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags)
{
    if ((print_flags & UCS_CONFIG_PRINT_HEADER) != 0) {
        fprintf(stream, "# %s\n", title);
    }
    for (unsigned i = 0; i < SETTINGS && (print_flags & UCS_CONFIG_PRINT_CONFIG) != 0; i++) {
        const char *value = config->values[i];
        fprintf(stream, "UCX_%s=%s\n", setting_names[i], value != NULL ? value : "all");
    }
}
