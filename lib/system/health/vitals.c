#include "system/health/vitals.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "system/hardware/nvml_library.h"

enum {
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_FUNCTION_NOT_FOUND = 13,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
    NVML_ERROR_DEPRECATED = 26,
};

const char *const lattice__vital_names[VITAL_COUNT] = {
    [VITAL_ECC_CORRECTED] = "ecc_corrected",
    [VITAL_ECC_UNCORRECTED] = "ecc_uncorrected",
    [VITAL_REMAPPED_ROWS] = "remapped_rows",
    [VITAL_REMAP_PENDING] = "remap_pending",
    [VITAL_REMAP_FAILED] = "remap_failed",
    [VITAL_RETIREMENT_PENDING] = "retirement_pending",
    [VITAL_SRAM_PAST_THRESHOLD] = "sram_past_threshold",
    [VITAL_CELSIUS] = "temperature_celsius",
    [VITAL_SLOWDOWN_CELSIUS] = "slowdown_celsius",
    [VITAL_MEMORY_CELSIUS] = "memory_temperature_celsius",
    [VITAL_POWER_MILLIWATTS] = "power_milliwatts",
    [VITAL_SLOWDOWNS] = "clock_event_reasons",
    [VITAL_WIDTH] = "link_width",
    [VITAL_MOST_WIDTH] = "max_link_width",
    [VITAL_GENERATION] = "link_generation",
    [VITAL_MOST_GENERATION] = "max_link_generation",
    [VITAL_RECOVERY] = "recovery_action",
};

struct reader {
    const struct nvml *nvml;
    void *device;
    struct lattice__vitals *gpu;
};

#define ASK(reader, function, ...)                                                      \
    ((reader)->nvml->function ? (reader)->nvml->function((reader)->device, __VA_ARGS__) \
                              : NVML_ERROR_NOT_SUPPORTED)

/* Older drivers have several ways to say that they do not know a question. */
static bool is_unsupported(int result)
{
    return result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_INVALID_ARGUMENT ||
           result == NVML_ERROR_FUNCTION_NOT_FOUND || result == NVML_ERROR_NO_PERMISSION ||
           result == NVML_ERROR_ARGUMENT_VERSION_MISMATCH || result == NVML_ERROR_DEPRECATED;
}

static bool succeeds(const struct reader *reader, int result)
{
    struct lattice__vitals *gpu = reader->gpu;
    gpu->is_lost |= result == NVML_ERROR_GPU_IS_LOST;
    gpu->needs_reset |= result == NVML_ERROR_RESET_REQUIRED;
    if (result != NVML_SUCCESS && !is_unsupported(result) && !*gpu->problem)
        lattice__text_format(gpu->problem, sizeof(gpu->problem), "%s",
                             reader->nvml->error_string(result));
    return result == NVML_SUCCESS;
}

static void take(const struct reader *reader, enum lattice__vital vital, int result, uint64_t value)
{
    if (succeeds(reader, result)) {
        reader->gpu->known |= 1U << vital;
        reader->gpu->values[vital] = value;
    } else if (!is_unsupported(result)) {
        reader->gpu->unreadable |= 1U << vital;
    }
}

static void read_number(const struct reader *reader, enum lattice__vital vital,
                        int (*get)(void *device, unsigned *value))
{
    unsigned value = 0;
    int result = get ? get(reader->device, &value) : NVML_ERROR_NOT_SUPPORTED;
    take(reader, vital, result, value);
}

static void read_field(const struct reader *reader, enum lattice__vital vital, unsigned id)
{
    struct nvml_field field = { .id = id };
    int result = ASK(reader, get_fields, 1, &field);
    if (result == NVML_SUCCESS)
        result = field.result;
    if (result == NVML_SUCCESS && field.type != NVML_VALUE_TYPE_UNSIGNED_INT)
        result = NVML_ERROR_NOT_SUPPORTED;
    take(reader, vital, result, field.value.narrow);
}

static void read_memory(const struct reader *reader)
{
    unsigned long long count = 0;
    unsigned corrected = 0, uncorrected = 0, is_pending = 0, has_failed = 0;
    struct nvml_sram sram = { .version = sizeof(sram) | 1U << 24 };
    int result = ASK(reader, get_ecc, NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_VOLATILE_ECC, &count);
    take(reader, VITAL_ECC_CORRECTED, result, count);
    result = ASK(reader, get_ecc, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC, &count);
    take(reader, VITAL_ECC_UNCORRECTED, result, count);
    result = ASK(reader, get_rows, &corrected, &uncorrected, &is_pending, &has_failed);
    take(reader, VITAL_REMAPPED_ROWS, result, (uint64_t)corrected + uncorrected);
    take(reader, VITAL_REMAP_PENDING, result, is_pending);
    take(reader, VITAL_REMAP_FAILED, result, has_failed);
    result = ASK(reader, get_sram, &sram);
    take(reader, VITAL_SRAM_PAST_THRESHOLD, result, sram.is_past_threshold);
    read_number(reader, VITAL_RETIREMENT_PENDING, reader->nvml->get_pending_pages);
}

static void read_heat(const struct reader *reader)
{
    unsigned celsius = 0;
    unsigned long long reasons = 0;
    int result = ASK(reader, get_temperature, NVML_TEMPERATURE_GPU, &celsius);
    take(reader, VITAL_CELSIUS, result, celsius);
    result = ASK(reader, get_threshold, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, &celsius);
    take(reader, VITAL_SLOWDOWN_CELSIUS, result, celsius);
    result = reader->nvml->get_slowdowns ? ASK(reader, get_slowdowns, &reasons)
                                         : ASK(reader, get_old_slowdowns, &reasons);
    take(reader, VITAL_SLOWDOWNS, result, reasons);
    read_field(reader, VITAL_MEMORY_CELSIUS, NVML_FI_DEV_MEMORY_TEMP);
    read_number(reader, VITAL_POWER_MILLIWATTS, reader->nvml->get_power);
}

static void read_gpu(const struct nvml *nvml, unsigned index, struct lattice__vitals *gpu)
{
    struct reader reader = { nvml, NULL, gpu };
    struct nvml_pci pci;
    int result = nvml->get_handle(index, &reader.device);
    gpu->is_denied = result == NVML_ERROR_NO_PERMISSION;
    if (!succeeds(&reader, result) ||
        !succeeds(&reader, nvml->get_uuid(reader.device, gpu->uuid, sizeof(gpu->uuid)))) {
        *gpu->uuid = '\0';
        return;
    }
    if (!succeeds(&reader, nvml->get_name(reader.device, gpu->model, sizeof(gpu->model))))
        *gpu->model = '\0';
    if (nvml->get_pci && nvml->get_pci(reader.device, &pci) == NVML_SUCCESS)
        lattice__text_format(gpu->pci_address, sizeof(gpu->pci_address), "%04x:%02x:%02x.0",
                             pci.domain, pci.bus, pci.device);
    read_memory(&reader);
    read_heat(&reader);
    read_number(&reader, VITAL_WIDTH, nvml->get_width);
    read_number(&reader, VITAL_MOST_WIDTH, nvml->get_most_width);
    read_number(&reader, VITAL_GENERATION, nvml->get_generation);
    read_number(&reader, VITAL_MOST_GENERATION, nvml->get_most_generation);
    read_field(&reader, VITAL_RECOVERY, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
}

lattice_status lattice__vitals_survey(struct lattice__survey *survey, lattice_error *error)
{
    static const char hint[] = "Mend the driver until nvidia-smi works.";
    struct nvml nvml = { NULL };
    unsigned count = 0;
    survey->count = 0;
    if (lattice__nvml_load(&nvml, error) != LATTICE_OK) {
        lattice__error_set_hint(error, hint);
        return LATTICE_ERR_SYSTEM;
    }
    int result = nvml.init ? nvml.init() : NVML_ERROR_DRIVER_NOT_LOADED;
    if (result == NVML_ERROR_DRIVER_NOT_LOADED)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "no NVIDIA driver is %s",
                             nvml.init ? "loaded" : "installed");
    if (result == NVML_SUCCESS) {
        if (!nvml.get_driver || nvml.get_driver(survey->driver, sizeof(survey->driver)))
            *survey->driver = '\0';
        result = nvml.get_count(&count);
        survey->count = result == NVML_SUCCESS ? LESSER(count, LATTICE__MOST_GPUS) : 0;
        memset(survey->gpus, 0, survey->count * sizeof(*survey->gpus));
        for (unsigned i = 0; i < survey->count; i++)
            read_gpu(&nvml, i, &survey->gpus[i]);
        nvml.shutdown();
    }
    if (result != NVML_SUCCESS)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, hint, "the NVIDIA driver fails: %s",
                             nvml.error_string(result));
    return LATTICE_OK;
}
