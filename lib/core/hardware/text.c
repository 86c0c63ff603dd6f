/* A machine as tables for people. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/hardware/handle.h"

enum {
    MOST_COLUMNS = LATTICE__MOST_GPUS + LATTICE__MOST_NICS + 1
};

static const char *const paths[] = { "?", "PIX", "PXB", "PHB", "NODE", "SYS" };

/* Each cell ends with a tab, and each row with a newline. */
static void PRINTF_LIKE(2, 3) add_cell(struct lattice__buffer *cells, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(text, sizeof(text), format, arguments);
    va_end(arguments);
    lattice__buffer_format(cells, "%s\t", *text ? text : "-");
}

static void add_size(struct lattice__buffer *cells, uint64_t bytes)
{
    unsigned long long tenths = ((bytes >> 20) * 10 + 512) >> 10;
    add_cell(cells, bytes ? "%llu.%llu GiB" : "-", tenths / 10, tenths % 10);
}

/* Empties `cells`. */
static void lay_out(struct lattice__buffer *cells, struct lattice__buffer *text)
{
    int widths[MOST_COLUMNS] = { 0 };
    lattice__buffer_append_text(text, text->size ? "\n" : "");
    text->failed |= cells->failed;
    for (int pass = 0; !cells->failed && pass < 2; pass++) {
        size_t column = 0;
        for (const char *cell = cells->data; *cell;) {
            int size = (int)strcspn(cell, "\t");
            bool is_last = cell[size + 1] == '\n';
            widths[column] = GREATER(widths[column], size);
            if (pass)
                lattice__buffer_format(text, "%-*.*s%s", is_last ? 0 : widths[column], size, cell,
                                       is_last ? "\n" : "  ");
            column = is_last ? 0 : column + 1;
            cell += size + 1 + is_last;
        }
    }
    lattice__buffer_truncate(cells, 0);
}

static void list_gpus(const lattice_hardware *hardware, struct lattice__buffer *cells)
{
    lattice__buffer_append_text(cells, "GPU\tMODEL\tMEMORY\tCAPABILITY\tPCI\tNUMA\tNIC\t\n");
    for (size_t i = 0; hardware->gpus[i]; i++) {
        const lattice_hardware_gpu *gpu = hardware->gpus[i];
        add_cell(cells, "%zu", i);
        add_cell(cells, "%s%s", gpu->model,
                 gpu->is_partitioned && !strstr(gpu->model, "MIG") ? " (partition)" : "");
        add_size(cells, gpu->memory_bytes);
        add_cell(cells, "%s", gpu->compute_capability);
        add_cell(cells, "%s", gpu->pci_address);
        add_cell(cells, *hardware->domains ? "%u" : "-", gpu->numa_node);
        add_cell(cells, "%s", gpu->nic ? gpu->nic->name : "");
        lattice__buffer_append_text(cells, "\n");
    }
}

static void add_link(struct lattice__buffer *cells, lattice_hardware_link link)
{
    static const char *const types[] = { "?", "PCIE", "NVL", "NVS", "XGMI", "CARD" };
    const char *name = link.type == LATTICE_LINK_PCIE && link.path ? paths[link.path]
                       : link.type < ARRAY_LENGTH(types)           ? types[link.type]
                                                                   : "?";
    add_cell(cells, link.megabytes_per_second ? "%s:%u" : "%s", name,
             link.megabytes_per_second / 1000 + (link.megabytes_per_second % 1000 >= 500));
}

static void list_links(const lattice_hardware *hardware, struct lattice__buffer *cells)
{
    const PB(Hardware) *message = hardware->message;
    lattice__buffer_append_text(cells, "\t");
    for (size_t i = 0; i < message->n_gpus; i++)
        add_cell(cells, "GPU%zu", i);
    for (size_t i = 0; i < message->n_nics; i++)
        add_cell(cells, "%s", message->nics[i]->name);
    for (size_t row = 0; row < message->n_gpus; row++) {
        lattice__buffer_format(cells, "\nGPU%zu\t", row);
        for (size_t i = 0; i < message->n_gpus; i++) {
            if (i == row)
                add_cell(cells, "X");
            else
                add_link(cells, lattice_hardware_get_link(hardware, row, i));
        }
        for (size_t i = 0; i < message->n_nics; i++)
            add_cell(cells, "%s", paths[message->gpus[row]->nic_paths[i]]);
    }
    lattice__buffer_append_text(cells, "\n");
}

static void list_domains(const PB(Hardware) *message, struct lattice__buffer *cells)
{
    static const char *const kinds[] = { "?", "DRAM", "HBM", "CXL", "unified", "GPU" };
    lattice__buffer_append_text(cells, "NUMA\tKIND\tMEMORY\tCPUS\tDISTANCES\t\n");
    for (size_t i = 0; i < message->n_memory; i++) {
        const PB(MemoryDomain) *domain = message->memory[i];
        add_cell(cells, "%u", domain->numa_node);
        add_cell(cells, "%s", kinds[domain->kind < ARRAY_LENGTH(kinds) ? domain->kind : 0]);
        add_size(cells, domain->capacity_bytes);
        add_cell(cells, "%s", domain->cpus);
        for (size_t to = 0; to < domain->n_distances; to++)
            lattice__buffer_format(cells, "%s%u", to ? " " : "", domain->distances[to]);
        lattice__buffer_append_text(cells, domain->n_distances ? "\t\n" : "-\t\n");
    }
}

lattice_status lattice_hardware_dup_text(const lattice_hardware *hardware, char **text,
                                         lattice_error *error)
{
    static const char legend[] =
        "Figures are GB/s each way. NVL: NVLink. NVS: NVSwitch. CARD: parts of one GPU. PCIe "
        "passes\n"
        "PIX: one switch. PXB: several. PHB: a host bridge. NODE: two. SYS: between NUMA nodes.\n";
    const PB(Hardware) *message = hardware->message;
    OWNED(lattice__buffer_clear) struct lattice__buffer cells = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer made = { 0 };
    if (message->n_gpus) {
        list_gpus(hardware, &cells);
        lay_out(&cells, &made);
    } else {
        lattice__buffer_append_text(&made, "No GPU is described.\n");
    }
    if (message->n_gpus && message->n_gpus + message->n_nics > 1) {
        list_links(hardware, &cells);
        lay_out(&cells, &made);
        lattice__buffer_append_text(&made, legend);
    }
    if (message->n_memory) {
        list_domains(message, &cells);
        lay_out(&cells, &made);
    }
    if (made.failed)
        return lattice__fail_nomem(error);
    *text = lattice__buffer_take(&made);
    return LATTICE_OK;
}
