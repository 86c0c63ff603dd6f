/* What earlier lines have said of each GPU. A log may hold many hosts, with the same addresses. */
#include <inttypes.h>

#include "core/kernel_log/scanner.h"

static uint64_t hash(uint64_t seed, struct span text)
{
    for (; text.at < text.end; text.at++)
        seed = (seed ^ (uint8_t)*text.at) * UINT64_C(0x100000001b3);
    return seed;
}

static uint64_t hash_host(struct span host)
{
    return hash(UINT64_C(0xcbf29ce484222325), host);
}

static size_t device_count(const lattice_kernel_log *log)
{
    return LESSER(log->devices_added, MOST_DEVICES);
}

static struct device *find_or_add(lattice_kernel_log *log, uint64_t host, struct span pci)
{
    /* The driver prints a GPU's address with and without the function. */
    char address[PCI_CAPACITY] = "";
    size_t size = 0;
    for (; size < LESSER(span_size(pci), sizeof(address) - 1) && pci.at[size] != '.'; size++)
        address[size] = (char)(pci.at[size] | 0x20);
    uint64_t key = hash(~host, (struct span){ address, address + size });
    for (size_t i = 0; i < device_count(log); i++) {
        if (log->keys[i] == key)
            return &log->devices[i];
    }
    size_t index = log->devices_added++ % MOST_DEVICES;
    log->keys[index] = key;
    log->devices[index] = (struct device){ host };
    memcpy(log->devices[index].pci, address, sizeof(address));
    return &log->devices[index];
}

struct device *lattice__kernel_device(lattice_kernel_log *log, struct span host, struct span pci)
{
    return find_or_add(log, hash_host(host), pci);
}

struct device *lattice__kernel_device_with_uuid(lattice_kernel_log *log, struct span host,
                                                struct span uuid)
{
    uint64_t wanted = hash_host(host);
    for (size_t i = 0; i < device_count(log); i++) {
        if (log->devices[i].host == wanted && equals(uuid, log->devices[i].uuid))
            return &log->devices[i];
    }
    return NULL;
}

void lattice__kernel_forget_host(lattice_kernel_log *log, struct span host)
{
    uint64_t wanted = hash_host(host);
    for (struct device *each = log->devices; each < log->devices + device_count(log); each++) {
        if (each->host == wanted) {
            each->uuid[0] = '\0';
            each->fell_line = 0;
        }
    }
}

void lattice__kernel_log_save(const lattice_kernel_log *log, struct lattice__buffer *text)
{
    for (const struct device *gpu = log->devices; gpu < log->devices + device_count(log); gpu++) {
        if (gpu->pci[0])
            lattice__buffer_format(text, "%08" PRIx32 " %08" PRIx32 " %s %s %d %d %d %" PRIu64 "\n",
                                   (uint32_t)(gpu->host >> 32), (uint32_t)gpu->host, gpu->pci,
                                   gpu->uuid, gpu->has_smoothing_off, gpu->has_other_fault,
                                   gpu->fell_line != 0, gpu->fell_us % UINT64_C(1000000000000000));
    }
}

static bool restore_device(lattice_kernel_log *log, struct span *text)
{
    uint32_t high, low;
    if (!take_hex(text, &high) || !take(text, " ") || !take_hex(text, &low) || !take(text, " "))
        return false;
    struct span pci = lattice__kernel_take_pci(text);
    if (span_size(pci) == 0 || !take(text, " "))
        return false;
    struct span uuid = take_while(text, is_name_part);
    uint64_t numbers[4];
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        if (!take(text, " ") || !take_number(text, &numbers[i]))
            return false;
    }
    struct device *gpu = find_or_add(log, (uint64_t)high << 32 | low, pci);
    span_copy(gpu->uuid, sizeof(gpu->uuid), uuid);
    gpu->has_smoothing_off = numbers[0];
    gpu->has_other_fault = numbers[1];
    gpu->fell_line = numbers[2] ? log->line_count + 1 : 0;
    gpu->fell_us = numbers[3];
    return take(text, "\n");
}

bool lattice__kernel_log_restore(lattice_kernel_log *log, const char *text, size_t size)
{
    for (struct span rest = { text, text + size }; rest.at < rest.end;) {
        if (!restore_device(log, &rest)) {
            log->devices_added = 0;
            return false;
        }
    }
    return true;
}
