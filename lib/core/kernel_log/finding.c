/* Turns a note into a finding and a health event, in NVSentinel's words where it has any. */
#include "base/text.h"
#include "core/health/event.h"
#include "core/kernel_log/scanner.h"

enum check {
    CHECK_XID,
    CHECK_SXID,
    CHECK_FALLEN,
    CHECK_NIC,
    CHECK_AER,
    CHECK_AMDGPU
};
static const struct lattice__kernel_check checks[] = {
    [CHECK_XID] = { "SysLogsXIDError", "GPU" },
    [CHECK_SXID] = { "SysLogsSXIDError", "GPU" },
    [CHECK_FALLEN] = { "SysLogsGPUFallenOff", "GPU" },
    [CHECK_NIC] = { "SysLogsNICDriverError", "NIC" },
    [CHECK_AER] = { "SysLogsPCIeError", "PCIe" },
    [CHECK_AMDGPU] = { "SysLogsAMDGPUError", "GPU" },
};

static const struct {
    const char *name;
    enum check check;
} kinds[] = {
    [LATTICE_KERNEL_XID] = { "xid", CHECK_XID },
    [LATTICE_KERNEL_SXID] = { "sxid", CHECK_SXID },
    [LATTICE_KERNEL_GPU_FALLEN_OFF_BUS] = { "gpu_fallen_off_bus", CHECK_FALLEN },
    [LATTICE_KERNEL_NIC_FATAL] = { "nic_fatal", CHECK_NIC },
    [LATTICE_KERNEL_NIC_NONFATAL] = { "nic_nonfatal", CHECK_NIC },
    [LATTICE_KERNEL_AER_FATAL] = { "aer_fatal", CHECK_AER },
    [LATTICE_KERNEL_AER_NONFATAL] = { "aer_nonfatal", CHECK_AER },
    [LATTICE_KERNEL_AER_CORRECTED] = { "aer_corrected", CHECK_AER },
    [LATTICE_KERNEL_AMDGPU] = { "amdgpu", CHECK_AMDGPU },
    [LATTICE_KERNEL_GPU_RESET] = { "gpu_reset", CHECK_XID },
};

const char *lattice_kernel_kind_name(uint32_t kind)
{
    return kind < ARRAY_LENGTH(kinds) ? kinds[kind].name : NULL;
}

const struct lattice__kernel_check *lattice__kernel_check_at(size_t index)
{
    return index < ARRAY_LENGTH(checks) ? &checks[index] : NULL;
}

/* Printable ASCII, with nothing that may start an escaped line break. */
static bool is_plain(struct span text)
{
    typedef signed char lanes __attribute__((vector_size(16)));
    if (span_size(text) < sizeof(lanes))
        return false;
    lanes some, odd = { 0 };
    for (const char *last = text.end - sizeof(lanes); text.at < text.end;) {
        text.at = LESSER(text.at, last);
        memcpy(&some, text.at, sizeof(some));
        odd |= (some < ' ') | (some == 0x7f) | (some == '\\') | (some == '#');
        text.at += sizeof(lanes);
    }
    uint64_t halves[2];
    memcpy(halves, &odd, sizeof(halves));
    return (halves[0] | halves[1]) == 0;
}

static void copy_message(char copy[LATTICE__LONGEST_EVENT_TEXT + 1], struct span text)
{
    char joined[LATTICE__LONGEST_EVENT_TEXT + 1];
    if (is_plain(text)) {
        span_copy(copy, sizeof(joined), text);
        return;
    }
    size_t size = 0;
    while (text.at < text.end && size < sizeof(joined) - 1) {
        if (take(&text, "\n") || take(&text, "\\x0a") || take(&text, "\\n") ||
            take(&text, "#012")) {
            take_while(&text, is_blank);
            if (text.at < text.end)
                joined[size++] = ' ';
        } else {
            joined[size++] = (char)(*text.at ? *text.at : '?');
            text.at++;
        }
    }
    joined[size] = '\0';
    lattice__text_format(copy, sizeof(joined), "%s", joined);
}

struct entities {
    lattice_health_pair pairs[8 + XID_REGISTERS];
    char values[8 + XID_REGISTERS][UUID_CAPACITY];
    size_t count;
};

static void add_entity(struct entities *entities, const char *type, struct span value)
{
    if (span_size(value) == 0)
        return;
    char *copy = span_copy(entities->values[entities->count], UUID_CAPACITY, value);
    entities->pairs[entities->count++] = (lattice_health_pair){ type, copy };
}

static struct span without_leading_zeros(struct span number)
{
    while (span_size(number) > 1 && *number.at == '0')
        number.at++;
    return number;
}

static void list_entities(struct entities *entities, const struct note *note,
                          const struct device *gpu, const char *uuid)
{
    static const char *const register_names[XID_REGISTERS] = { "REG0", "REG1", "REG2", "REG3",
                                                               "REG4", "REG5", "REG6" };
    entities->count = 0;
    add_entity(entities, "NVSWITCH", note->nvswitch);
    add_entity(entities, "PCI", gpu ? span_of(gpu->pci) : note->pci);
    add_entity(entities, "GPU_UUID", span_of(uuid));
    add_entity(entities, "NIC", note->interface);
    add_entity(entities, "GPC", note->gpc);
    add_entity(entities, "TPC", note->tpc);
    add_entity(entities, "SM", note->sm);
    add_entity(entities, "NVLINK", without_leading_zeros(note->link));
    for (size_t i = 0; i < note->register_count; i++) {
        char bits[32];
        for (size_t bit = 0; bit < sizeof(bits); bit++)
            bits[bit] = (char)('0' + (note->registers[i] >> (31 - bit) & 1));
        add_entity(entities, register_names[i], (struct span){ bits, bits + sizeof(bits) });
    }
}

void lattice__kernel_report(const lattice_kernel_log *log, uint64_t line,
                            const struct prefix *prefix, const struct note *note,
                            const struct device *gpu)
{
    char code[32], full_code[96], pci[PCI_CAPACITY], uuid[UUID_CAPACITY], host[HOST_CAPACITY];
    char text[LATTICE__LONGEST_EVENT_TEXT + 1];
    span_copy(code, sizeof(code), note->code);
    span_copy(pci, sizeof(pci), gpu && span_size(note->pci) == 0 ? span_of(gpu->pci) : note->pci);
    span_copy(uuid, sizeof(uuid), gpu ? span_of(gpu->uuid) : note->uuid);
    span_copy(host, sizeof(host), prefix->host);
    copy_message(text, note->text);

    const char *event_code = note->event_code ? note->event_code : code;
    if (span_size(note->unit)) {
        span_copy(stpcpy(stpcpy(full_code, code), "."), sizeof(full_code) - sizeof(code),
                  note->unit);
        event_code = full_code;
    } else if (note->is_healthy && note->xid == XID_SMOOTHING_ON) {
        event_code = "163"; /* What it clears. */
    }
    struct entities entities;
    list_entities(&entities, note, gpu, uuid);
    const struct lattice__kernel_check *check = &checks[kinds[note->kind].check];
    const lattice_health_event event = {
        .size = sizeof(event),
        .node = host,
        .agent = LATTICE__KERNEL_AGENT,
        .component = check->component,
        .check = check->name,
        .message = text,
        .codes = &event_code,
        .code_count = *event_code != '\0',
        .entities = entities.pairs,
        .entity_count = entities.count,
        .id = "",
        .custom_action = "",
        .count = GREATER(prefix->count, 1),
        .action = note->action,
        .strategy = LATTICE_STRATEGY_EXECUTE_REMEDIATION,
        .flags = note->is_healthy                      ? LATTICE_HEALTH_HEALTHY
                 : note->action != LATTICE_ACTION_NONE ? LATTICE_HEALTH_FATAL
                                                       : 0,
    };
    const lattice_kernel_finding finding = {
        .size = sizeof(finding),
        .code = code,
        .pci = pci,
        .gpu_uuid = uuid,
        .host = host,
        .text = text,
        .event = note->is_detail ? NULL : &event,
        .line = line,
        .count = event.count,
        .uptime_us = prefix->uptime_us,
        .kind = note->kind,
        .action = event.action,
        .flags = event.flags,
    };
    log->options.on_finding(&finding, log->options.userdata);
}
