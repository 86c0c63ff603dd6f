#include "core/hardware/layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/bitset.h"
#include "base/text.h"

const char *lattice__layout_get_info(const struct lattice__layout_object *object, const char *name)
{
    for (const struct lattice__layout_info *info = object->infos; info; info = info->next) {
        if (strcmp(info->name, name) == 0)
            return info->value;
    }
    return "";
}

const struct lattice__layout_matrix *
lattice__layout_find_matrix(const struct lattice__layout *layout, const char *name)
{
    const struct lattice__layout_matrix *matrix = layout->matrices;
    while (matrix && strcmp(matrix->name, name) != 0)
        matrix = matrix->next;
    return matrix;
}

const struct lattice__layout_object *
lattice__layout_find_device(const struct lattice__layout *layout, const char *pci_address)
{
    FOR_EACH_OBJECT_OF_TYPE(device, layout, "PCIDev")
    {
        if (*pci_address && strcmp(device->pci_address, pci_address) == 0)
            return device;
    }
    return NULL;
}

bool lattice__layout_is_nvswitch(const struct lattice__layout_object *object)
{
    return object && (strcmp(object->subtype, "NVSwitch") == 0 ||
                      (object->pci_vendor == 0x10de && object->pci_class == 0x0680));
}

/* hwloc writes 32 bits at a time, the highest first, with commas, and nothing for zero. */
void lattice__layout_get_cpus(const struct lattice__layout_object *object,
                              uint64_t cpus[LATTICE__CPU_WORDS])
{
    lattice__bitset_empty(cpus, LATTICE__CPU_WORDS);
    while (object && !*object->cpuset)
        object = object->parent;
    const char *text = object ? object->cpuset : "";
    size_t place = 0;
    for (const char *each = text; *each; each++)
        place += *each == ',';
    for (; text; place--) {
        if (place / 2 < LATTICE__CPU_WORDS)
            cpus[place / 2] |= (uint64_t)(uint32_t)strtoul(text, NULL, 16) << (place % 2 * 32);
        text = strchr(text, ',');
        text = text ? text + 1 : NULL;
    }
}

void lattice__set_write(const uint64_t *set, size_t end, struct lattice__buffer *text)
{
    const char *comma = "";
    lattice__buffer_append_text(text, "");
    BITSET_FOR_EACH (last, set, end) {
        size_t first = last;
        while (last + 1 < end && lattice__bitset_has(set, last + 1))
            last++;
        lattice__buffer_format(text, "%s%zu", comma, first);
        if (last > first)
            lattice__buffer_format(text, "-%zu", last);
        comma = ",";
    }
}

bool lattice__set_read(const char *text, uint64_t *set, size_t end)
{
    while (*text) {
        uint64_t first, last;
        if (!lattice__text_scan_number(&text, &first))
            return false;
        last = first;
        if (*text == '-') {
            text++;
            if (!lattice__text_scan_number(&text, &last))
                return false;
        }
        if (first > last || last >= end || (*text && (*text++ != ',' || !*text)))
            return false;
        lattice__bitset_add_range(set, first, last + 1);
    }
    return true;
}
