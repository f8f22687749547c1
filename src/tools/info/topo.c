/* plait_info --topo: the tree, and how far each GPU is from each NIC. */
#include "tools/info/topo.h"
#include "tools/common/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool get_gpu(plait_context_t *context, unsigned index, plait_gpu_info_t *gpu)
{
    plait_status_t status = plait_context_gpu(context, index, gpu);

    cli_check(status == PLAIT_ERR_NOT_FOUND ? PLAIT_OK : status);
    return status == PLAIT_OK;
}

json_t *topo_json(plait_context_t *context)
{
    plait_gpu_info_t gpu = PLAIT_INIT(gpu);
    json_t *gpus = json_array();

    for (unsigned i = 0; get_gpu(context, i, &gpu); i++) {
        json_t *nics = json_array();

        for (const plait_nic_info_t *const *nic = gpu.nics; *nic != NULL; nic++) {
            json_array_append_new(nics, json_pack("{ss ss sb ss}", "bus_id", (*nic)->bus_id, "name",
                                                  (*nic)->name, "rdma", (*nic)->rdma, "distance",
                                                  (*nic)->distance));
        }
        json_array_append_new(gpus, json_pack("{ss so}", "bus_id", gpu.bus_id, "nics", nics));
    }
    return gpus;
}

static int by_bus_id(const void *first, const void *second)
{
    const plait_nic_info_t *a = first;
    const plait_nic_info_t *b = second;
    int order = strcmp(a->bus_id, b->bus_id);

    return order != 0 ? order : strcmp(a->name, b->name);
}

static void print_row(plait_context_t *context, const plait_nic_info_t *nic)
{
    plait_gpu_info_t gpu = PLAIT_INIT(gpu);

    printf("%-12s %-15s %-4s", nic->bus_id, nic->name, nic->rdma ? "yes" : "no");
    for (unsigned i = 0; get_gpu(context, i, &gpu); i++) {
        unsigned place = 0;

        while (by_bus_id(gpu.nics[place], nic) != 0) {
            place++;
        }
        printf(" %8s %3u", gpu.nics[place]->distance, place + 1);
    }
    putchar('\n');
}

/* A machine has more NICs than GPUs, so they are the rows. */
static void print_matrix(plait_context_t *context, const plait_gpu_info_t *first)
{
    plait_gpu_info_t gpu = PLAIT_INIT(gpu);
    size_t count = 0;

    while (first->nics[count] != NULL) {
        count++;
    }
    plait_nic_info_t *nics = cli_alloc(count, sizeof *nics);

    for (size_t i = 0; i < count; i++) {
        nics[i] = *first->nics[i];
    }
    qsort(nics, count, sizeof *nics, by_bus_id);
    printf("Each GPU's distance from each NIC, and the NIC's place in its order of preference:\n"
           "%-28s %-4s",
           "NIC", "RDMA");
    for (unsigned i = 0; get_gpu(context, i, &gpu); i++) {
        printf(" %12s", gpu.bus_id);
    }
    putchar('\n');
    for (size_t i = 0; i < count; i++) {
        print_row(context, &nics[i]);
    }
    free(nics);
}

void topo_print(plait_context_t *context)
{
    plait_gpu_info_t first = PLAIT_INIT(first);
    const char *tree = NULL;

    cli_check(plait_context_topology(context, &tree));
    printf("%s\n", tree);
    if (!get_gpu(context, 0, &first)) {
        puts("There is no GPU.");
    } else if (first.nics[0] == NULL) {
        puts("There is no NIC.");
    } else {
        print_matrix(context, &first);
    }
}
