/* The table of settings, and the reading of values from the API and the environment. */
#include "base/platform.h"
#include "base/value.h"
#include "uct/catalog.h"
#include "uct/filter.h"
#include "uct/pairs.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define MAX_VALUE 16384
#define MAX_TIME (PLAIT_SECOND * 3600 * 24 * 365)

static const plait_uct_setting_t core_table[PLAIT_SETTING_COUNT] = {
    [PLAIT_SETTING_TLS] = {"PLAIT_TLS", "all",
                           "Transports to use, such as shm,tcp or ^shm; sends to self always work",
                           .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_NET_DEVICES] = {"PLAIT_NET_DEVICES", "all",
                                   "Network devices to use, such as eth0,eth1 or ^docker*",
                                   .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_CM] = {"PLAIT_CM", "rdmacm,sockcm",
                          "Connection managers for socket addresses, in order of preference",
                          .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_MAX_LANES] =
        {"PLAIT_MAX_LANES", "auto",
         "Lanes that an endpoint opens at once; auto is 4, or more with RDMA ports",
         PLAIT_UCT_SETTING_COUNT, .min = 1, .max = PLAIT_MAX_LANES},
    [PLAIT_SETTING_LANE_TIMEOUT] = {"PLAIT_LANE_TIMEOUT", "auto",
                                    "Silence before a lane is suspect; auto follows the round trip",
                                    PLAIT_UCT_SETTING_TIME, .min = PLAIT_MS, .max = MAX_TIME},
    [PLAIT_SETTING_PEER_TIMEOUT] = {"PLAIT_PEER_TIMEOUT", "10s",
                                    "Silence on all paths before an endpoint fails",
                                    PLAIT_UCT_SETTING_TIME, .min = PLAIT_MS, .max = MAX_TIME},
    [PLAIT_SETTING_LINGER] = {"PLAIT_LINGER", "2s",
                              "How long destroying a worker waits for sent data to leave",
                              PLAIT_UCT_SETTING_TIME, .max = MAX_TIME},
    [PLAIT_SETTING_EAGER_LIMIT] =
        {"PLAIT_EAGER_LIMIT", "auto",
         "Longer messages go by rendezvous; auto follows the transport and the traffic",
         PLAIT_UCT_SETTING_BYTES, .min = 1, .max = 64 << 20},
    [PLAIT_SETTING_EAGER_LIMIT_SHM] =
        {"PLAIT_EAGER_LIMIT_SHM", "auto",
         "The eager limit over shared memory, unless PLAIT_EAGER_LIMIT is set",
         PLAIT_UCT_SETTING_BYTES, .min = 1, .max = 64 << 20},
    [PLAIT_SETTING_EAGER_LIMIT_NET] =
        {"PLAIT_EAGER_LIMIT_NET", "auto",
         "The eager limit over a network, unless PLAIT_EAGER_LIMIT is set", PLAIT_UCT_SETTING_BYTES,
         .min = 1, .max = 64 << 20},
    [PLAIT_SETTING_UNMATCHED_LIMIT] =
        {"PLAIT_UNMATCHED_LIMIT", "64MiB",
         "Memory that a worker spends on what it has not received yet", PLAIT_UCT_SETTING_BYTES,
         .max = UINT64_C(1) << 40},
    [PLAIT_SETTING_UNMATCHED_CEILING] =
        {"PLAIT_UNMATCHED_CEILING", "auto",
         "How far that limit is raised when it is all that stops a job", PLAIT_UCT_SETTING_BYTES,
         .max = UINT64_C(1) << 40},
    [PLAIT_SETTING_PROGRESS_THREAD] = {"PLAIT_PROGRESS_THREAD", "n",
                                       "Serve peers from a thread while the application computes",
                                       .type = PLAIT_UCT_SETTING_BOOL},
    [PLAIT_SETTING_YIELD] = {"PLAIT_YIELD", "y",
                             "Offer the core to other threads while progress finds nothing to do",
                             .type = PLAIT_UCT_SETTING_BOOL},
    [PLAIT_SETTING_REG_CACHE] = {"PLAIT_REG_CACHE", "y",
                                 "Keep buffers registered with RDMA devices between transfers",
                                 .type = PLAIT_UCT_SETTING_BOOL},
    [PLAIT_SETTING_REG_CACHE_SIZE] = {"PLAIT_REG_CACHE_SIZE", "auto",
                                      "Memory that a context keeps registered in that way",
                                      PLAIT_UCT_SETTING_BYTES, .min = 1, .max = UINT64_C(1) << 40},
    [PLAIT_SETTING_GPU_NICS] = {"PLAIT_GPU_NICS", "auto",
                                "Pairs such as 10:1c.0=mlx5_0, where the topology is hidden",
                                .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_GPU_IPC] = {"PLAIT_GPU_IPC", "y",
                               "Copy between the GPUs of two processes on a host directly",
                               PLAIT_UCT_SETTING_CHOICE, .choices = "y,n,unfenced"},
    [PLAIT_SETTING_ENCRYPT] = {"PLAIT_ENCRYPT", "auto",
                               "TLS on tcp lanes that leave the host; y on all, and no RDMA",
                               PLAIT_UCT_SETTING_CHOICE, .choices = "auto,y,n"},
    [PLAIT_SETTING_AUTH_KEY_FILE] = {"PLAIT_AUTH_KEY_FILE", "",
                                     "A file with a key that both sides must hold",
                                     .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_AUTH_SECOND_KEY_FILE] = {"PLAIT_AUTH_SECOND_KEY_FILE", "",
                                            "Another key that peers may hold, if the file exists",
                                            .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_AUTH_RELOAD] = {"PLAIT_AUTH_RELOAD", "n",
                                   "Follow changes to the key files while the program runs",
                                   .type = PLAIT_UCT_SETTING_BOOL},
    [PLAIT_SETTING_PLUGIN_PATH] = {"PLAIT_PLUGIN_PATH", "",
                                   "Folders of modules, separated by colons, that come first",
                                   .type = PLAIT_UCT_SETTING_TEXT},
    [PLAIT_SETTING_LOG_LEVEL] = {"PLAIT_LOG_LEVEL", "warn",
                                 "The least urgent lines that are logged", PLAIT_UCT_SETTING_CHOICE,
                                 .choices = "error,warn,info,debug"},
    [PLAIT_SETTING_REPORT] = {"PLAIT_REPORT", "n",
                              "Each worker prints at its end what its transports carried",
                              .type = PLAIT_UCT_SETTING_BOOL},
};

/* Whoever starts a set-user-ID program must not choose the code that it loads. */
static const char *const *environment(void)
{
    return getauxval(AT_SECURE) != 0 ? NULL : (const char *const *)environ;
}

static plait_span_t name_of(const char *assignment)
{
    return plait_span_between(assignment, strchrnul(assignment, '='));
}

/* The value in the last assignment to `name`, or NULL. */
static const char *look_up(const char *const *assignments, plait_span_t name)
{
    const char *value = NULL;

    for (; assignments != NULL && *assignments != NULL; assignments++) {
        const char *equals = strchr(*assignments, '=');

        if (equals != NULL && plait_span_equal(name_of(*assignments), name)) {
            value = equals + 1;
        }
    }
    return value;
}

static plait_status_t parse(const plait_uct_setting_t *row, plait_span_t text, uint64_t *number)
{
    char buffer[PLAIT_REASON_SIZE];
    plait_text_t forms = plait_text(buffer, sizeof(buffer));

    if (text.length > MAX_VALUE) {
        return plait_fail(PLAIT_ERR_INVALID, "%s has %zu characters, and the limit is %d",
                          row->name, text.length, MAX_VALUE);
    }
    if (plait_value_parse(row, text, number)) {
        return PLAIT_OK;
    }
    plait_value_forms(row, &forms);
    return plait_fail(PLAIT_ERR_INVALID, "%s=%.*s is not valid: expected %s", row->name,
                      PLAIT_QUOTE(text), buffer);
}

/* Appends the setting to the catalog, with its value. */
static plait_status_t read_setting(plait_catalog_t *catalog, const plait_uct_setting_t *row,
                                   const char *const *overrides)
{
    plait_known_setting_t setting = {.row = row, .origin = "api"};
    const char *value = look_up(overrides, plait_span(row->name));

    if (value == NULL) {
        value = look_up(environment(), plait_span(row->name));
        setting.origin = "environment";
    }
    if (value == NULL || value[strspn(value, PLAIT_FILTER_SEPARATORS)] == '\0') {
        value = row->default_value;
        setting.origin = "default";
    }

    plait_span_t text = plait_span(value);
    if (text.length > 0 && text.data[text.length - 1] == ',') {
        text = plait_span_between(text.data, text.data + text.length - 1);
    }
    plait_status_t status = parse(row, text, &setting.number);
    if (status != PLAIT_OK) {
        return status;
    }

    plait_known_setting_t *settings =
        reallocarray(catalog->settings, catalog->setting_count + 1, sizeof(*settings));
    if (settings == NULL) {
        return plait_catalog_no_memory();
    }
    catalog->settings = settings;
    setting.text = strndup(text.data, text.length);
    settings[catalog->setting_count++] = setting;
    return setting.text != NULL ? PLAIT_OK : plait_catalog_no_memory();
}

static plait_status_t check_overrides(const char *const *overrides)
{
    for (; overrides != NULL && *overrides != NULL; overrides++) {
        if (strchr(*overrides, '=') == NULL || !plait_span_starts(name_of(*overrides), "PLAIT_")) {
            return plait_fail(PLAIT_ERR_INVALID,
                              "the setting '%.100s' is not valid: expected PLAIT_NAME=value",
                              *overrides);
        }
    }
    return PLAIT_OK;
}

static plait_status_t check_filters(const plait_known_setting_t *settings)
{
    for (unsigned id = PLAIT_SETTING_TLS; id <= PLAIT_SETTING_CM; id++) {
        const char *fault = plait_filter_fault(settings[id].text);

        if (fault != NULL) {
            return plait_fail(PLAIT_ERR_INVALID,
                              "%s=%.100s is not valid, since %s: expected names or patterns "
                              "separated by commas, with a ^ before those to leave out",
                              settings[id].row->name, settings[id].text, fault);
        }
    }
    return PLAIT_OK;
}

static plait_status_t check_pairs(const char *setting)
{
    plait_pairs_t pairs = plait_pairs(setting);

    while (plait_pairs_next(&pairs)) {
    }
    return pairs.fault == NULL
               ? PLAIT_OK
               : plait_fail(PLAIT_ERR_INVALID,
                            "PLAIT_GPU_NICS=%.100s is not valid, since %s: expected auto, or "
                            "pairs such as 10:1c.0=mlx5_0,20:1c.0=mlx5_1+eth1",
                            setting, pairs.fault);
}

plait_status_t plait_settings_read_core(plait_registry_t *registry, const char *const *overrides)
{
    plait_status_t status = check_overrides(overrides);

    for (unsigned id = 0; id < PLAIT_SETTING_COUNT && status == PLAIT_OK; id++) {
        status = read_setting(registry->catalog, &core_table[id], overrides);
    }
    if (status != PLAIT_OK) {
        return status;
    }

    const plait_known_setting_t *known = registry->catalog->settings;
    registry->settings = (plait_settings_t){
        .log = {.level = (plait_uct_log_level_t)known[PLAIT_SETTING_LOG_LEVEL].number},
        .max_lanes = (unsigned)known[PLAIT_SETTING_MAX_LANES].number,
        .lane_timeout_ns = known[PLAIT_SETTING_LANE_TIMEOUT].number,
        .peer_timeout_ns = known[PLAIT_SETTING_PEER_TIMEOUT].number,
        .linger_ns = known[PLAIT_SETTING_LINGER].number,
        .eager_limit = known[PLAIT_SETTING_EAGER_LIMIT].number,
        .eager_limit_shm = known[PLAIT_SETTING_EAGER_LIMIT_SHM].number,
        .eager_limit_net = known[PLAIT_SETTING_EAGER_LIMIT_NET].number,
        .unmatched_limit = known[PLAIT_SETTING_UNMATCHED_LIMIT].number,
        .unmatched_ceiling = known[PLAIT_SETTING_UNMATCHED_CEILING].number,
        .progress_thread = known[PLAIT_SETTING_PROGRESS_THREAD].number != 0,
        .yield = known[PLAIT_SETTING_YIELD].number != 0,
        .report = known[PLAIT_SETTING_REPORT].number != 0,
        .reg_cache = known[PLAIT_SETTING_REG_CACHE].number != 0,
        .reg_cache_size = known[PLAIT_SETTING_REG_CACHE_SIZE].number,
        .gpu_nics = known[PLAIT_SETTING_GPU_NICS].text,
        .gpu_ipc = (plait_gpu_ipc_t)known[PLAIT_SETTING_GPU_IPC].number,
        .auth_key_file = known[PLAIT_SETTING_AUTH_KEY_FILE].text,
        .auth_second_key_file = known[PLAIT_SETTING_AUTH_SECOND_KEY_FILE].text,
        .auth_reload = known[PLAIT_SETTING_AUTH_RELOAD].number != 0,
        .encrypt = (plait_encrypt_t)known[PLAIT_SETTING_ENCRYPT].number,
    };
    status = check_filters(known);
    return status == PLAIT_OK ? check_pairs(registry->settings.gpu_nics) : status;
}

static const plait_known_setting_t *find_setting(const plait_catalog_t *catalog, plait_span_t name)
{
    for (unsigned i = 0; i < catalog->setting_count; i++) {
        if (plait_span_is(name, catalog->settings[i].row->name)) {
            return &catalog->settings[i];
        }
    }
    return NULL;
}

/* Components may share a setting. It is listed once, and the first one's default holds. */
static plait_status_t read_component(plait_catalog_t *catalog, plait_known_module_t *entry,
                                     const char *const *overrides)
{
    const plait_uct_component_t *component = entry->component;

    entry->values = calloc((size_t)component->setting_count + 1, sizeof(*entry->values));
    plait_status_t status = entry->values != NULL ? PLAIT_OK : plait_catalog_no_memory();

    for (unsigned i = 0; i < component->setting_count && status == PLAIT_OK; i++) {
        const plait_uct_setting_t *row = &component->settings[i];
        plait_uct_value_t *value = &entry->values[i];

        if (find_setting(catalog, plait_span(row->name)) == NULL) {
            status = read_setting(catalog, row, overrides);
        }
        if (status == PLAIT_OK) {
            value->text = find_setting(catalog, plait_span(row->name))->text;
            status = parse(row, plait_span(value->text), &value->number);
        }
    }
    return status;
}

static const char *nearest_name(const plait_catalog_t *catalog, plait_span_t name)
{
    const char *nearest = "";
    unsigned least = UINT_MAX;

    for (unsigned i = 0; i < catalog->setting_count; i++) {
        plait_span_t real = plait_span(catalog->settings[i].row->name);
        /* Letters that were only left out count less, so that PLAIT_LOG finds its long form. */
        size_t omitted = real.length > name.length ? real.length - name.length : 0;
        unsigned distance = 4 * plait_span_distance(name, real) - 3 * (unsigned)omitted;

        if (distance < least) {
            least = distance;
            nearest = real.data;
        }
    }
    return nearest;
}

/* Passes over names that come again later, or in `also`, so that each gets one warning. */
static void warn_of_unknown(const plait_registry_t *registry, const char *const *assignments,
                            const char *const *also)
{
    for (; assignments != NULL && *assignments != NULL; assignments++) {
        plait_span_t name = name_of(*assignments);

        if (plait_span_starts(name, "PLAIT_") && !plait_span_starts(name, "PLAIT_TEST_") &&
            find_setting(registry->catalog, name) == NULL &&
            look_up(assignments + 1, name) == NULL && look_up(also, name) == NULL) {
            plait_log(&registry->settings.log, PLAIT_UCT_LOG_WARN,
                      "%.*s is not a setting, and is ignored; did you mean %s?", PLAIT_QUOTE(name),
                      nearest_name(registry->catalog, name));
        }
    }
}

plait_status_t plait_settings_read_components(plait_registry_t *registry,
                                              const char *const *overrides)
{
    plait_catalog_t *catalog = registry->catalog;

    for (unsigned i = 0; i < catalog->entry_count; i++) {
        plait_known_module_t *entry = &catalog->entries[i];
        plait_status_t status =
            entry->component != NULL ? read_component(catalog, entry, overrides) : PLAIT_OK;

        if (status != PLAIT_OK) {
            return status;
        }
    }
    warn_of_unknown(registry, overrides, NULL);
    warn_of_unknown(registry, environment(), overrides);
    return PLAIT_OK;
}
